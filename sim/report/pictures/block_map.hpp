#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/layout/spec.hpp"

namespace shardsim::internal {

/// Which ranks hold which block of a tensor, as a table of a size that can be looked at.
struct BlockMap {
  struct Block {
    /// Short, such as "0-3" or "0,8,..,120"; and in full. Both are empty where blocks are left out.
    std::string label;
    std::string holders;
    /// -1 if no rank holds it.
    int first_rank = -1;
  };

  /// Its placements, or else what is amiss with it, if anything.
  std::string title;
  /// The indices of each, such as "0:5"; "..." stands for those that are left out.
  std::vector<std::string> rows;
  std::vector<std::string> columns;
  /// Row by row.
  std::vector<Block> blocks;
  /// What the axes are, and what the table cannot show.
  std::vector<std::string> notes;
};

/// A part of a tensor that is not empty.
struct Box {
  Dims origin;
  Dims extent;
};

BlockMap map_blocks(const Dims& shape, const std::vector<std::vector<Box>>& by_rank);
/// Takes time in proportion to the ranks, however many pieces the layout has.
BlockMap map_blocks(const Mesh& mesh, const Layout& layout);
std::string describe_pending(const Mesh& mesh, const Layout& layout, int mesh_dim);

/// Maps each layout once.
class BlockMaps {
 public:
  std::shared_ptr<const BlockMap> of(const Mesh& mesh, const Layout& layout);

 private:
  struct Entry {
    Mesh mesh;
    Layout layout;
    std::shared_ptr<const BlockMap> map;
  };
  std::vector<Entry> entries_;
};

/// "float32 [10, 6] on dp x tp = 2 x 2".
std::string describe_tensor(const Spec& spec);
/// "dp x tp = 2 x 4", and its ranks if the world has others.
std::string describe_mesh(const Mesh& mesh);
/// The tensor, and the target's mesh if that is another.
std::string describe_move(const Spec& from, const Spec& to);

}  // namespace shardsim::internal
