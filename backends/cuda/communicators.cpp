#include "backends/cuda/communicators.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "backends/cuda/rendezvous.hpp"
#include "backends/cuda/status.hpp"

namespace shardsim::internal::cuda {
namespace {

void await(const Deadline& deadline, const std::function<bool()>& is_done) {
  if (deadline.wait_until(is_done)) return;
  throw BackendError(fmt::format("it did not end within {} s; a peer has died or stalled", deadline.seconds()));
}

struct Membership {
  int group = NCCL_SPLIT_NOCOLOR;
  int place = 0;
};

std::vector<Membership> memberships(const Grouping& grouping, size_t owners) {
  std::vector<Membership> found(owners);
  for (int group = 0; group < std::ssize(grouping); ++group) {
    for (int place = 0; place < std::ssize(grouping[group]); ++place) found[grouping[group][place]] = {group, place};
  }
  return found;
}

}  // namespace

Communicators::Communicators(std::vector<Stream*> streams, const Job& job, double timeout_seconds)
    : streams_(std::move(streams)), timeout_seconds_(timeout_seconds), everyone_{std::vector<int>(streams_.size())} {
  std::iota(everyone_[0].begin(), everyone_[0].end(), 0);
  guarded("connecting the GPUs", [&](const Deadline& deadline) {
    ncclUniqueId id{};
    if (job.process == 0) check(ncclGetUniqueId(&id));
    if (job.process_count > 1) broadcast_over_tcp(job, std::as_writable_bytes(std::span(id.internal)), deadline);
    Family& world = families_[everyone_] = Family(streams_.size());
    ncclConfig_t config = non_blocking();
    as_group([&] {
      for_each_local([&](int owner) {
        check(ncclCommInitRankConfig(&world[owner], static_cast<int>(world.size()), id, owner, &config));
      });
    });
    await(deadline, [&] { return is_settled(world); });
  });
}

Communicators::~Communicators() {
  if (!failure_.empty()) return;
  release_or_warn([&] { guarded("disconnecting the GPUs", [&](const Deadline& deadline) { close(deadline); }); });
}

void Communicators::run(const Grouping& grouping, std::string_view what,
                        const std::function<void(const Ends&)>& calls) {
  guarded(what, [&](const Deadline& deadline) {
    const Family& family = family_for(grouping, deadline);
    as_group([&] { calls([&](int owner) { return End{family[owner], streams_[owner]->use()}; }); });
    const auto is_idle = [](const Stream* stream) { return stream == nullptr || stream->is_idle(); };
    await(deadline, [&] { return is_settled(family) && std::ranges::all_of(streams_, is_idle); });
  });
}

void Communicators::for_each_local(const std::function<void(int owner)>& visit) const {
  for (int owner = 0; owner < std::ssize(streams_); ++owner) {
    if (streams_[owner] == nullptr) continue;
    streams_[owner]->use();
    visit(owner);
  }
}

const Communicators::Family& Communicators::family_for(const Grouping& grouping, const Deadline& deadline) {
  const auto [entry, is_new] = families_.try_emplace(grouping, streams_.size());
  Family& family = entry->second;
  if (!is_new) return family;

  const Family& world = families_.at(everyone_);
  const std::vector<Membership> members = memberships(grouping, streams_.size());
  ncclConfig_t config = non_blocking();
  as_group([&] {
    for_each_local([&](int owner) {
      check(ncclCommSplit(world[owner], members[owner].group, members[owner].place, &family[owner], &config));
    });
  });
  // A split reports through its parent, and writes the child when it has made it.
  const auto is_made = [&](int owner) {
    return streams_[owner] == nullptr || members[owner].group == NCCL_SPLIT_NOCOLOR ||
           std::atomic_ref(family[owner]).load() != nullptr;
  };
  await(deadline,
        [&] { return is_settled(world) && std::ranges::all_of(everyone_[0], is_made) && is_settled(family); });
  return family;
}

void Communicators::guarded(std::string_view what, const std::function<void(const Deadline&)>& action) {
  const std::lock_guard lock(mutex_);
  if (!failure_.empty()) throw BackendError(fmt::format("{} cannot run, because {}", what, failure_));
  try {
    action(Deadline(timeout_seconds_));
  } catch (const std::exception& error) {
    failure_ = fmt::format("{} failed: {}", what, error.what());
    abort();
    throw BackendError(failure_);
  }
}

// An abort would be quicker, but could drop the end of a send that a peer has yet to receive.
void Communicators::close(const Deadline& deadline) {
  for (auto& entry : families_) {
    Family& family = entry.second;
    as_group([&] {
      for (ncclComm_t comm : family) {
        if (comm != nullptr) check(ncclCommFinalize(comm));
      }
    });
    await(deadline, [&] { return is_settled(family); });
    for (ncclComm_t& comm : family) {
      if (comm != nullptr) check(ncclCommDestroy(std::exchange(comm, nullptr)));
    }
  }
}

// An abort tells its own kernels to stop, and then frees memory, which waits for those of every communicator. In one
// group, all are told before any is freed.
void Communicators::abort() {
  const auto abort_family = [](Family& family) {
    for (ncclComm_t& slot : family) {
      ncclComm_t comm = std::atomic_ref(slot).exchange(nullptr);
      if (comm != nullptr) release_or_warn([&] { check(ncclCommAbort(comm)); });
    }
  };
  release_or_warn([&] {
    as_group([&] {
      // Parents first, which stops a split that might still write its child.
      const auto world = families_.find(everyone_);
      if (world != families_.end()) abort_family(world->second);
      for (auto& entry : families_) abort_family(entry.second);
    });
  });
}

}  // namespace shardsim::internal::cuda
