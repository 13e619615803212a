#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "core/tensor/tensor.hpp"

namespace shardsim::internal {

namespace nb = nanobind;
using Buffer = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

/// (dtype, shape, bytes).
nb::tuple to_python(const Tensor& tensor);
Tensor from_python(const std::string& dtype, const Buffer& buffer);

void bind_network(nb::module_& module);
void bind_results(nb::module_& module);
void bind_training(nb::module_& module);

}  // namespace shardsim::internal
