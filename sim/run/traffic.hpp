#pragma once

#include <map>

#include "core/exec/code.hpp"
#include "sim/run/run_program.hpp"

namespace shardsim::internal {

/// What one call along a mesh dimension is taken to cost.
struct Link {
  double latency_seconds;
  double bytes_per_second;
};

/// By the name of a mesh dimension.
using Links = std::map<std::string, Link>;

Links read_links(const Node& scenario, const Meshes& meshes);

/// By collective and mesh dimension, in the order of their names.
std::vector<Traffic> traffic_on(const Code& code, int rank, const Links& links);
/// The same, each on the rank that has most of it.
std::vector<Traffic> traffic_of(const Code& code, const Links& links);

/// Ranks of one class run the same instructions.
const Partition* cohorts_of(const Code& code);

}  // namespace shardsim::internal
