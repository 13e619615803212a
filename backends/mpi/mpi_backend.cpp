#include <fmt/format.h>
#include <mpi.h>

#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "backends/common/launch.hpp"
#include "backends/mpi/watchdog.hpp"
#include "core/exec/backend.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;

/// MPI's own MIN and MAX keep or drop a NaN depending on who holds it.
template <class T, bool IsMax>
void fold_extreme(void* incoming, void* kept, int* count, MPI_Datatype* /*type*/) {
  for (int i = 0; i < *count; ++i) {
    const T next = static_cast<const T*>(incoming)[i];
    T& best = static_cast<T*>(kept)[i];
    if (std::isnan(next) || (IsMax ? next > best : next < best)) best = next;
  }
}

/// Nothing for a dtype that is not left to MPI to reduce.
std::optional<MPI_Datatype> reduced_type(DType dtype) {
  if (dtype == DType::Float32) return MPI_FLOAT;
  if (dtype == DType::Float64) return MPI_DOUBLE;
  if (dtype == DType::Int32) return MPI_INT32_T;
  if (dtype == DType::Int64) return MPI_INT64_T;
  if (dtype == DType::Bool) return MPI_UINT8_T;
  return std::nullopt;
}

/// What is only moved needs no more than its width.
MPI_Datatype type_of(DType dtype) {
  return reduced_type(dtype).value_or(size_of(dtype) == 1 ? MPI_UINT8_T : MPI_UINT16_T);
}

/// Under the launcher of another MPI, each process believes that it is the whole job.
void refuse_foreign_launcher() {
  const std::optional<Launch> launch = mpi_launch_from_environment();
  if (!launch || launch->process_count == 1) return;
  throw BackendError(
      fmt::format("{} says that {} processes were started, but MPI sees only this one; use the launcher of the MPI "
                  "that `shardsim backends` names",
                  launch->count_variable, launch->process_count));
}

/// Each process is one owner.
class MpiBackend final : public Backend {
 public:
  MpiBackend(Device* host, const BackendOptions& options) : host_(host), watchdog_(options.timeout_seconds) {
    const Watchdog::Watch watch(watchdog_, -1, "the start of MPI");
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided), "starting");
    check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "starting");
    check(MPI_Comm_rank(MPI_COMM_WORLD, &process_), "starting");
    check(MPI_Comm_size(MPI_COMM_WORLD, &count_), "starting");
    if (count_ == 1) refuse_foreign_launcher();
    const std::array<MPI_User_function*, 4> folds{fold_extreme<float, false>, fold_extreme<float, true>,
                                                  fold_extreme<double, false>, fold_extreme<double, true>};
    for (size_t i = 0; i < folds.size(); ++i) check(MPI_Op_create(folds[i], 1, &extremes_[i]), "starting");
  }
  MpiBackend(const MpiBackend&) = delete;
  MpiBackend& operator=(const MpiBackend&) = delete;

  ~MpiBackend() override {
    // Finalising waits for all processes, and after an error they may never come.
    if (has_failed_) return;
    const Watchdog::Watch watch(watchdog_, process_, "the end of MPI");
    if (MPI_Finalize() != MPI_SUCCESS) std::fputs("shardsim: MPI did not end cleanly\n", stderr);
  }

  std::string name() const override { return "mpi"; }
  int owner_count() const override { return count_; }
  Device* device(int owner) override { return owner == process_ ? host_ : nullptr; }
  Device* host() override { return host_; }
  int process() const override { return process_; }
  int process_count() const override { return count_; }

  void exchange(std::span<const Transfer> transfers, std::string_view what) override {
    const Watchdog::Watch watch(watchdog_, process_, what);
    constexpr int64_t longest_message = 1 << 30;
    std::vector<MPI_Request> requests;
    // Both ends list their transfers in the same order, and messages between two processes do not overtake.
    for (const auto& [from, to, source, target] : transfers) {
      const int64_t bytes = source.numel() * source.batch() * size_of(source.dtype());
      for (int64_t sent = 0; sent < bytes; sent += longest_message) {
        const auto length = static_cast<int>(std::min(longest_message, bytes - sent));
        if (from == process_) {
          check(MPI_Isend(source.bytes() + sent, length, MPI_BYTE, to, 0, MPI_COMM_WORLD, &requests.emplace_back()),
                what);
        }
        if (to == process_) {
          check(MPI_Irecv(target.bytes() + sent, length, MPI_BYTE, from, 0, MPI_COMM_WORLD, &requests.emplace_back()),
                what);
        }
      }
    }
    check(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE), what);
  }

  bool has_collective(Kind kind, Fold /*fold*/, DType dtype) const override {
    return reduced_type(dtype) || (kind != Kind::AllReduce && kind != Kind::ReduceScatter && size_of(dtype) <= 2);
  }

  void collective(Kind kind, Fold fold, std::span<const GroupCall> groups, std::string_view what) override {
    const Watchdog::Watch watch(watchdog_, process_, what);
    const auto own = std::ranges::find_if(
        groups, [&](const GroupCall& group) { return std::ranges::count(group.owners, process_) > 0; });
    const int colour = own != groups.end() ? static_cast<int>(own - groups.begin()) : MPI_UNDEFINED;
    const int place =
        own != groups.end() ? static_cast<int>(std::ranges::find(own->owners, process_) - own->owners.begin()) : 0;
    MPI_Comm group = communicator(groups, colour, place, what);
    if (own == groups.end()) return;
    if (kind == Kind::Barrier) return check(MPI_Barrier(group), what);

    const Tensor& send = own->send[place];
    const Tensor& receive = own->receive[place];
    MPI_Datatype type = type_of(send.dtype());
    const auto count = static_cast<int>(kind == Kind::AllToAll ? send.numel() / std::ssize(own->owners)
                                                               : std::min(send.numel(), receive.numel()));
    if (kind == Kind::AllGather) {
      check(MPI_Allgather(send.bytes(), count, type, receive.bytes(), count, type, group), what);
    } else if (kind == Kind::AllToAll) {
      check(MPI_Alltoall(send.bytes(), count, type, receive.bytes(), count, type, group), what);
    } else if (kind == Kind::AllReduce) {
      check(MPI_Allreduce(send.bytes(), receive.bytes(), count, type, operation(fold, send.dtype()), group), what);
    } else if (kind == Kind::ReduceScatter) {
      check(MPI_Reduce_scatter_block(send.bytes(), receive.bytes(), count, type, operation(fold, send.dtype()), group),
            what);
    } else {
      if (place == own->source) copy_into(receive, send);
      check(MPI_Bcast(receive.bytes(), count, type, own->source, group), what);
    }
  }

  std::vector<std::string> share(const std::string& text, std::string_view what) override {
    const Watchdog::Watch watch(watchdog_, process_, what);
    const auto own_length = static_cast<int64_t>(text.size());
    std::vector<int64_t> all_lengths(count_);
    check(MPI_Allgather(&own_length, 1, MPI_INT64_T, all_lengths.data(), 1, MPI_INT64_T, MPI_COMM_WORLD), what);
    const int64_t total = std::accumulate(all_lengths.begin(), all_lengths.end(), int64_t{0});
    if (total > INT32_MAX) throw BackendError(fmt::format("{} is over 2 GiB, which MPI cannot gather", what));
    const std::vector<int> lengths(all_lengths.begin(), all_lengths.end());
    std::vector<int> offsets(count_);
    std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
    std::string joined(total, ' ');
    if (total > 0) {
      check(MPI_Allgatherv(text.data(), lengths[process_], MPI_CHAR, joined.data(), lengths.data(), offsets.data(),
                           MPI_CHAR, MPI_COMM_WORLD),
            what);
    }
    std::vector<std::string> texts(count_);
    for (int i = 0; i < count_; ++i) texts[i] = joined.substr(offsets[i], lengths[i]);
    return texts;
  }

 private:
  void check(int status, std::string_view what) {
    if (status == MPI_SUCCESS) return;
    has_failed_ = true;
    std::array<char, MPI_MAX_ERROR_STRING> cause{};
    int length = 0;
    const bool is_known = MPI_Error_string(status, cause.data(), &length) == MPI_SUCCESS;
    throw BackendError(fmt::format("MPI failed in {}: {}", what, is_known ? cause.data() : std::to_string(status)));
  }

  /// All processes are given the same groups, so all split the world at the same time.
  MPI_Comm communicator(std::span<const GroupCall> groups, int colour, int place, std::string_view what) {
    std::vector<std::vector<int>> key;
    for (const GroupCall& group : groups) key.push_back(group.owners);
    const auto [entry, is_new] = communicators_.try_emplace(std::move(key), MPI_COMM_NULL);
    if (is_new) check(MPI_Comm_split(MPI_COMM_WORLD, colour, place, &entry->second), what);
    return entry->second;
  }

  MPI_Op operation(Fold fold, DType dtype) const {
    // A sum of bytes would count the trues, and may wrap.
    if (dtype == DType::Bool) return fold == Fold::Sum || fold == Fold::Max ? MPI_BOR : MPI_BAND;
    if (fold == Fold::Sum) return MPI_SUM;
    if (fold == Fold::Product) return MPI_PROD;
    if (!is_floating(dtype)) return fold == Fold::Max ? MPI_MAX : MPI_MIN;
    return extremes_[(dtype == DType::Float64 ? 2 : 0) + (fold == Fold::Max ? 1 : 0)];
  }

  Device* host_;
  Watchdog watchdog_;
  int process_ = 0;
  int count_ = 1;
  bool has_failed_ = false;
  std::array<MPI_Op, 4> extremes_{};
  std::map<std::vector<std::vector<int>>, MPI_Comm> communicators_;
};

}  // namespace

extern "C" Backend* shardsim_open_backend(Device* host, const BackendOptions& options) {
  return new MpiBackend(host, options);
}

extern "C" bool shardsim_describe_backend(std::string& description) {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  const bool answers = MPI_Get_library_version(version.data(), &length) == MPI_SUCCESS;
  const std::string_view text(version.data());
  description = answers ? fmt::format("{}; the CPUs of each process", text.substr(0, text.find_first_of(",\n")))
                        : "the MPI library does not answer";
  return answers;
}

}  // namespace shardsim::internal
