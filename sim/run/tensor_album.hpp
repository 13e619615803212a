#pragma once

#include <map>

#include "sim/model/pictures.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {

/// One picture for each layout that each name of a program takes.
class TensorAlbum {
 public:
  void add(const std::string& name, const Spec& spec, int line, bool is_declared) {
    std::vector<Spec>& known = specs_[name];
    if (std::ranges::find(known, spec) != known.end()) return;
    known.push_back(spec);
    pictures.push_back({name, describe_tensor(spec), line, is_declared, maps_.of(spec.mesh(), spec.layout())});
  }

  std::vector<TensorPicture> pictures;

 private:
  std::map<std::string, std::vector<Spec>> specs_;
  BlockMaps maps_;
};

}  // namespace shardsim::internal
