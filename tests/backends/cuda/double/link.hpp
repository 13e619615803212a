#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cuda_double {

/// One rank's connection to the others of a communicator. Letters on one channel between two ranks arrive in order.
/// Within a process they go through memory, and between processes through temporary files.
class Link {
 public:
  /// `name` is the start of those files' paths. `addresses` tell the ranks apart across all communicators.
  Link(std::string name, std::vector<std::string> addresses, int rank);

  /// A `name` that no other process or call gives.
  static std::string unique_name();

  const std::string& name() const { return name_; }
  const std::vector<std::string>& addresses() const { return addresses_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(addresses_.size()); }

  void post(const std::string& channel, int peer, std::string letter);
  /// Reserves the next letter that `peer` posts, which `collect` gives once it has come.
  std::string expect(const std::string& channel, int peer);
  static std::optional<std::string> collect(const std::string& ticket);

 private:
  bool is_in_this_process(int peer) const;
  std::string next_ticket(const std::string& channel, int from, int to, std::map<std::string, int>& counts) const;

  std::string name_;
  std::vector<std::string> addresses_;
  int rank_;
  std::map<std::string, int> posted_;
  std::map<std::string, int> expected_;
};

}  // namespace cuda_double
