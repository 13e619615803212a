#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/input/default_entry.hpp"
#include "sim/runtime/backends.hpp"

// The commands, as plain options and the functions that carry them out. Each throws for bad input or usage.
namespace shardsim::internal::cli {

enum class ExitStatus : uint8_t { Passed = 0, Failed = 1, BadInput = 2, BackendFailed = 3 };

/// Shared by the commands that check something.
struct CommonOptions {
  std::string format = "text";
  /// Empty for standard output.
  std::string output;
  std::string seed = "0";
  /// 0 for one a core.
  int threads = 0;
  bool counterexamples = false;
  bool special_values = false;
  bool strict = false;
  bool proofs = false;
  bool require_proof = false;
};

struct RunOptions {
  std::vector<std::string> paths;
  std::string backend = "sim";
  BackendOptions backend_options;
  std::string filter;
  /// Such as "8G"; empty for a share of the machine's.
  std::string max_memory;
  bool shapes_only = false;
  bool no_reference = false;
};

struct RulesOptions {
  std::string op;
  EntryOverrides overrides;
};

/// A tensor, as flags describe it.
struct MeshOptions {
  std::string shape;
  std::vector<std::string> names;
  /// Empty for 0, 1, 2, ...
  std::string ranks;
};

struct TensorOptions {
  MeshOptions mesh;
  std::string shape;
  std::string dtype = "float32";
  std::string placements;
};

struct PlanOptions {
  TensorOptions source;
  std::string to;
  /// With no shape, it is the source's.
  MeshOptions to_mesh;
  bool show = false;
};

struct ShowOptions {
  /// Empty to draw `tensor`.
  std::string file;
  std::vector<std::string> tensor_names;
  std::string filter;
  TensorOptions tensor;
};

ExitStatus plan_command(const PlanOptions& options);
ExitStatus show_command(const ShowOptions& options);
/// Writes a scenario to start from, and the schema beside it. Overwrites nothing.
ExitStatus init_command(const std::string& path);
ExitStatus schema_command();
ExitStatus run_command(const RunOptions& options, const CommonOptions& common);
ExitStatus rules_command(const RulesOptions& options, const CommonOptions& common);
/// Lists the ops and steps called `names`, or all of them.
ExitStatus ops_command(const std::vector<std::string>& names);
/// Lists each backend, with its versions and devices or why it is unavailable.
ExitStatus backends_command();

/// Parses the arguments, and carries out the command that they name.
ExitStatus dispatch(int argc, const char* const* argv);

}  // namespace shardsim::internal::cli
