#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/judges/order/order_check.hpp"

namespace shardsim::internal {

/// A group that real ranks have made.
struct PostedGroup {
  std::vector<int> members;
  /// What messages call it.
  std::string title;
};

/// One real rank's side of a collective or a message, without its data.
struct PostedCall {
  /// None for an end of a message.
  std::optional<CollectiveKind> kind;
  /// An index into the groups.
  int group = 0;
  DType dtype = DType::Float32;
  std::vector<Dims> shapes;
  std::string tag;
  StepLabel label;

  /// These are as in `Collective`.
  Reduction reduction = Reduction::Sum;
  std::string detail;
  std::optional<Amounts> amounts;
  bool is_uneven = false;
  double bytes = 0;

  /// These are as in `Message`. A receive from any source has no peer yet.
  bool is_send = false;
  std::optional<int> peer;
  std::string batch;
};

/// Real ranks' calls as instructions, each for one rank, which the order check can judge.
class PostedCode {
 public:
  PostedCode(int ranks, Transport transport, const std::vector<PostedGroup>& groups)
      : world_(ranks), code_(world_), transport_(transport), posted_groups_(groups) {}

  /// Gives the index of its instruction. A call that `blocks` has its wait with it.
  int post(int rank, const PostedCall& call, bool blocks);
  void wait(int rank, int posted, const StepLabel& label);

  World& world() { return world_; }
  const Code& code() const { return code_; }
  const std::vector<StepLabel>& steps() const { return steps_; }

 private:
  void begin_step(int rank, const StepLabel& label);
  const Groups* groups_of(const PostedCall& call);
  void post_collective(const PostedCall& call, bool blocks);
  void post_message(int rank, const PostedCall& call, bool blocks);

  World world_;
  Code code_;
  Transport transport_;
  const std::vector<PostedGroup>& posted_groups_;
  std::vector<StepLabel> steps_;
  std::map<int, const Groups*> groups_;
  /// By tag.
  std::map<std::string, int> channels_;
};

}  // namespace shardsim::internal
