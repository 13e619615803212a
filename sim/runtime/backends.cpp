#include "sim/runtime/backends.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/runtime/simulator.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {
namespace {

namespace fs = std::filesystem;

/// Beside the program, as in a build, or where it is installed.
fs::path find_module(std::string_view name) {
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  const std::string file = fmt::format("libshardsim_{}.so", name);
  for (const fs::path& path : {folder / file, folder.parent_path() / "lib" / "shardsim" / file}) {
    if (fs::exists(path, error)) return path;
  }
  throw BackendError(fmt::format("this shardsim was built without {} (there is no {} in {})",
                                 name == "mpi" ? "MPI" : "CUDA and NCCL", file, folder.string()));
}

/// The loader's message for a library that it cannot find reads as if a file of shardsim's were missing.
std::string explain_load_error(std::string_view error) {
  const size_t end = error.find(": cannot open shared object file: No such file");
  if (end == std::string_view::npos || error.substr(0, end).find('/') != std::string_view::npos) {
    return std::string(error);
  }
  return fmt::format("the library {} is missing: install it, or add its folder to LD_LIBRARY_PATH",
                     error.substr(0, end));
}

template <class Function>
Function* exported(const fs::path& module, const char* symbol) {
  // Open MPI's own plug-ins look for its symbols among the global ones.
  void* library = dlopen(module.c_str(), RTLD_NOW | (module.stem() == "libshardsim_mpi" ? RTLD_GLOBAL : RTLD_LOCAL));
  void* function = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (function == nullptr) throw BackendError(explain_load_error(dlerror()));
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::unique_ptr<Backend> open_module(const fs::path& module, const BackendOptions& options) {
  return std::unique_ptr<Backend>(
      exported<OpenBackend>(module, "shardsim_open_backend")(make_simulator()->host(), options));
}

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options) {
  if (name == "sim") return make_simulator();
  if (name != "mpi" && name != "cuda") refuse_unknown("backend", name, {"sim", "mpi", "cuda"});
  try {
    return open_module(find_module(name), options);
  } catch (const BackendError& error) {
    throw BackendError(fmt::format("the {} backend is unavailable: {}", name, error.what()));
  }
}

std::vector<BackendStatus> list_backends() {
  std::vector<BackendStatus> backends{
      {"sim", true, fmt::format("all ranks in this process, on {} thread(s)", thread_count())}};
  for (const char* name : {"mpi", "cuda"}) {
    BackendStatus& status = backends.emplace_back(BackendStatus{name, false});
    try {
      status.is_available =
          exported<DescribeBackend>(find_module(name), "shardsim_describe_backend")(status.description);
    } catch (const BackendError& error) {
      status.description = error.what();
    }
  }
  return backends;
}

}  // namespace shardsim::internal
