#pragma once

#include <string>
#include <utility>
#include <vector>

#include "sim/input/default_entry.hpp"

namespace shardsim::internal {

/// Calls that take another path than their op's default call does, with other kernels and other rules.
inline std::vector<std::pair<std::string, EntryOverrides>> other_calls() {
  const std::string rows = "{shape:[k],dtype:int64,range:[0,m]}";
  const std::string columns = "{shape:[k],dtype:int64,range:[0,n]}";
  const std::string offs = "{shape:[g],dtype:int32,range:[0,m]}";
  return {{"index", {.inputs = {"m,n,2", rows, columns}}},
          {"index_put", {.inputs = {"m,n", rows, columns, "k"}, .args = {"accumulate=true"}}},
          {"index_put", {.inputs = {"m,n", "{shape:[m],dtype:bool}", "n"}}},
          {"scatter_reduce", {.args = {"reduce=sum"}}},
          {"scatter_reduce", {.args = {"reduce=prod", "include_self=false"}}},
          {"scatter_reduce", {.args = {"reduce=mean"}}},
          {"bincount", {.inputs = {"{shape:[n],dtype:int64,range:[0,4]}", "n"}}},
          {"histc", {.args = {"min=0", "max=0"}}},
          {"grouped_mm", {.inputs = {"k,m", "m,n", offs}}},
          {"grouped_mm", {.inputs = {"g,n,k", "k,m", offs}}},
          {"einsum", {.inputs = {"m,m,k", "k", "n,k"}, .args = {"equation=iik,k,jk->ji"}}},
          {"conv1d", {.inputs = {"n,4,6", "4,1,3", "4"}, .args = {"groups=4", "padding=same"}}},
          {"conv2d", {.inputs = {"n,c,4,4", "o,c,2,2", "o"}, .args = {"stride=2", "padding=1"}}},
          {"max_pool2d", {.args = {"kernel_size=3", "padding=1", "ceil_mode=true"}}},
          {"kl_div", {.args = {"reduction=batchmean"}}}};
}

}  // namespace shardsim::internal
