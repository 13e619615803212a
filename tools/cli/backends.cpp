#include "tools/cli/backends.hpp"

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "sim/scenario/simulator.hpp"

namespace shardsim::internal::cli {

std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& /*options*/) {
  if (name == "sim") return make_simulator();
  if (name == "mpi") throw BackendError("the mpi backend is unavailable: this shardsim was built without MPI");
  if (name == "cuda") throw BackendError("the cuda backend is unavailable: this shardsim was built without CUDA");
  refuse_unknown("backend", name, {"sim", "mpi", "cuda"});
}

}  // namespace shardsim::internal::cli
