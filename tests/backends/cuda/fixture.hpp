#pragma once

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "backends/cuda/cuda_backend.hpp"
#include "core/tensor/host_device.hpp"
#include "tests/backends/cuda/double/platform.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {

using cuda_double::platform;

/// A fresh double with no launcher's variables set. When it ends, nothing may be left or have been misused.
class OnDouble {
 public:
  explicit OnDouble(int gpus = 1) {
    std::vector<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) names.emplace_back(*entry, std::strcspn(*entry, "="));
    for (const std::string& name : names) {
      for (const char* start :
           {"RANK", "WORLD_SIZE", "LOCAL_", "OMPI_", "PMI_", "MPI_", "SLURM_", "MASTER_", "NCCL_", "SHARDSIM_PORT"}) {
        if (name.starts_with(start)) unsetenv(name.c_str());
      }
    }
    set("SHARDSIM_DOUBLE_GPUS", gpus);
    platform().reset();
  }
  OnDouble(const OnDouble&) = delete;
  OnDouble& operator=(const OnDouble&) = delete;
  ~OnDouble() {
    INFO(platform().violation);
    CHECK(platform().violation.empty());
    CHECK(platform().live_count() == 0);
  }

  static void set(const char* variable, int value) { setenv(variable, std::to_string(value).c_str(), 1); }
};

/// Short, for waits that a test means to run out.
inline constexpr double impatient_seconds = 0.05;

inline std::unique_ptr<Backend> open_double(double timeout_seconds = 60) {
  return cuda::open_backend("cuda-double", serial_host(), {timeout_seconds});
}

inline Tensor numbers(const std::vector<Scalar>& values, DType dtype, Device* device) {
  return to_device(Tensor::of({std::ssize(values)}, dtype, values), device);
}

inline std::vector<double> values_of(const Tensor& x) {
  const Tensor host = to_device(x, serial_host());
  std::vector<double> values(host.numel());
  for (int64_t i = 0; i < host.numel(); ++i) values[i] = host.at(i).real();
  return values;
}

}  // namespace shardsim::internal
