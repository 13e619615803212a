#include "backends/cuda/cuda_backend.hpp"

#include <cstring>
#include <optional>

#include "backends/cuda/communicators.hpp"
#include "backends/cuda/gpu_device.hpp"
#include "backends/cuda/status.hpp"
#include "core/base/text.hpp"

namespace shardsim::internal::cuda {
namespace {

using End = Communicators::End;
using Ends = Communicators::Ends;

int count_gpus() {
  // With no driver, the count is not written.
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  const char* const reason = cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status);
  throw BackendError(fmt::format("no GPU: {}", driver == 0 ? "no NVIDIA driver is installed" : reason));
}

size_t bytes_of(const Tensor& buffer) {
  return static_cast<size_t>(buffer.batch() * buffer.numel() * size_of(buffer.dtype()));
}

/// Nothing for a dtype that is not left to NCCL to reduce: it has no bool, and would round a half type at every hop.
std::optional<ncclDataType_t> reduced_type(DType dtype) {
  if (dtype == DType::Float32) return ncclFloat32;
  if (dtype == DType::Float64) return ncclFloat64;
  if (dtype == DType::Int32) return ncclInt32;
  if (dtype == DType::Int64) return ncclInt64;
  return std::nullopt;
}

/// One member's call. What is only moved goes as bytes, whatever its dtype.
void call_collective(CollectiveKind kind, Fold fold, const GroupCall& group, size_t member, End end) {
  const Tensor& send = group.send[member];
  const Tensor& receive = group.receive[member];
  const size_t bytes = bytes_of(receive);
  if (bytes == 0) return;
  const size_t share = bytes / group.owners.size();
  if (kind == CollectiveKind::AllGather) {
    check(ncclAllGather(send.bytes(), receive.bytes(), share, ncclUint8, end.comm, end.stream));
  } else if (kind == CollectiveKind::Broadcast) {
    check(ncclBroadcast(send.bytes(), receive.bytes(), bytes, ncclUint8, group.source, end.comm, end.stream));
  } else if (kind == CollectiveKind::AllToAll) {
    // This is what ncclAlltoAll does, and needs no NCCL as new as 2.28.
    for (int peer = 0; peer < std::ssize(group.owners); ++peer) {
      check(ncclSend(send.bytes() + peer * share, share, ncclUint8, peer, end.comm, end.stream));
      check(ncclRecv(receive.bytes() + peer * share, share, ncclUint8, peer, end.comm, end.stream));
    }
  } else {
    const auto reduce = kind == CollectiveKind::AllReduce ? ncclAllReduce : ncclReduceScatter;
    check(reduce(send.bytes(), receive.bytes(), bytes / size_of(receive.dtype()), *reduced_type(receive.dtype()),
                 fold == Fold::Sum ? ncclSum : ncclProd, end.comm, end.stream));
  }
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string name, Device* host, const BackendOptions& options) : name_(std::move(name)), host_(host) {
    usable_nccl_version();
    const int gpus = count_gpus();
    if (const std::optional<Job> job = job_from_environment()) {
      job_ = *job;
      devices_.resize(job_.process_count);
      // A launcher may show each process only its own GPU.
      devices_[job_.process] = std::make_unique<GpuDevice>(job_.local_process % gpus);
    } else {
      for (int gpu = 0; gpu < gpus; ++gpu) {
        devices_.push_back(std::make_unique<GpuDevice>(gpu));
        for (int peer = 0; peer < gpus; ++peer) {
          if (peer != gpu) devices_[gpu]->stream().open_memory_to(peer);
        }
      }
    }
    std::vector<Stream*> streams(devices_.size());
    std::ranges::transform(devices_, streams.begin(), [](const auto& gpu) { return gpu ? &gpu->stream() : nullptr; });
    if (streams.size() > 1) communicators_.emplace(std::move(streams), job_, options.timeout_seconds);
  }

  std::string name() const override { return name_; }
  int owner_count() const override { return static_cast<int>(devices_.size()); }
  Device* device(int owner) override { return devices_[owner].get(); }
  Device* host() override { return host_; }
  int process() const override { return job_.process; }
  int process_count() const override { return job_.process_count; }

  void exchange(std::span<const Transfer> transfers, std::string_view what) override {
    std::vector<const Transfer*> crossing;
    for (const Transfer& transfer : transfers) {
      if (transfer.from != transfer.to) {
        if (bytes_of(transfer.source) > 0) crossing.push_back(&transfer);
      } else if (is_local(transfer.to)) {
        copy_into(transfer.target, transfer.source);
      }
    }
    if (crossing.empty()) return;
    communicators_->run(communicators_->everyone(), what, [&](const Ends& end_of) {
      for (const Transfer* transfer : crossing) {
        const auto& [from, to, source, target] = *transfer;
        if (is_local(from)) {
          const End end = end_of(from);
          check(ncclSend(source.bytes(), bytes_of(source), ncclUint8, to, end.comm, end.stream));
        }
        if (is_local(to)) {
          const End end = end_of(to);
          check(ncclRecv(target.bytes(), bytes_of(target), ncclUint8, from, end.comm, end.stream));
        }
      }
    });
  }

  bool has_collective(CollectiveKind kind, Fold fold, DType dtype) const override {
    if (!communicators_) return false;
    // NCCL's min and max drop NaN.
    if (kind == CollectiveKind::AllReduce || kind == CollectiveKind::ReduceScatter) {
      return (fold == Fold::Sum || fold == Fold::Product) && reduced_type(dtype).has_value();
    }
    return kind == CollectiveKind::AllGather || kind == CollectiveKind::AllToAll || kind == CollectiveKind::Broadcast ||
           kind == CollectiveKind::Barrier;
  }

  void collective(CollectiveKind kind, Fold fold, std::span<const GroupCall> groups, std::string_view what) override {
    if (!communicators_) return Backend::collective(kind, fold, groups, what);
    if (kind == CollectiveKind::Barrier) return barrier(groups, what);
    Grouping grouping;
    for (const GroupCall& group : groups) grouping.push_back(group.owners);
    communicators_->run(grouping, what, [&](const Ends& end_of) {
      for (const GroupCall& group : groups) {
        for (size_t member = 0; member < group.owners.size(); ++member) {
          const int owner = group.owners[member];
          if (is_local(owner)) call_collective(kind, fold, group, member, end_of(owner));
        }
      }
    });
  }

  std::vector<std::string> share(const std::string& text, std::string_view what) override {
    if (job_.process_count == 1) return {text};
    const size_t length = text.size();
    const std::string gathered_lengths = gather_bytes(&length, sizeof(length), what);
    std::vector<size_t> lengths(devices_.size());
    std::memcpy(lengths.data(), gathered_lengths.data(), gathered_lengths.size());

    // NCCL has no unequal counts.
    std::string padded = text;
    padded.resize(std::ranges::max(lengths));
    const std::string gathered = gather_bytes(padded.data(), padded.size(), what);
    std::vector<std::string> texts(lengths.size());
    for (size_t i = 0; i < texts.size(); ++i) texts[i] = gathered.substr(i * padded.size(), lengths[i]);
    return texts;
  }

 private:
  bool is_local(int owner) const { return devices_[owner] != nullptr; }

  /// NCCL has no barrier, but no member's all-reduce ends before every member's has begun.
  void barrier(std::span<const GroupCall> groups, std::string_view what) {
    std::vector<GroupCall> calls;
    for (const GroupCall& group : groups) {
      Tensors tokens;
      for (const int owner : group.owners) tokens.push_back(full({1}, 0, DType::Int32, device(owner)));
      calls.push_back({group.owners, tokens, tokens});
    }
    collective(CollectiveKind::AllReduce, Fold::Sum, calls, what);
  }

  /// Joins equally many host bytes from each process, which has one owner.
  std::string gather_bytes(const void* mine, size_t bytes, std::string_view what) {
    std::string all(bytes * devices_.size(), '\0');
    if (bytes == 0) return all;
    Stream& stream = devices_[job_.process]->stream();
    const std::shared_ptr<std::byte> send = stream.allocate(bytes);
    const std::shared_ptr<std::byte> receive = stream.allocate(all.size());
    stream.copy(send.get(), mine, bytes, cudaMemcpyHostToDevice);
    communicators_->run(communicators_->everyone(), what, [&](const Ends& end_of) {
      const End end = end_of(job_.process);
      check(ncclAllGather(send.get(), receive.get(), bytes, ncclUint8, end.comm, end.stream));
    });
    stream.download(all.data(), receive.get(), all.size());
    return all;
  }

  std::string name_;
  Device* host_;
  Job job_;
  /// By owner; null for those in other processes.
  std::vector<std::unique_ptr<GpuDevice>> devices_;
  /// Empty where there is one owner.
  std::optional<Communicators> communicators_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(std::string name, Device* host, const BackendOptions& options) {
  return std::make_unique<CudaBackend>(std::move(name), host, options);
}

bool describe_backend(std::string& description) {
  try {
    const std::string nccl = usable_nccl_version();
    const int gpus = count_gpus();
    int runtime = 0;
    check(cudaRuntimeGetVersion(&runtime), "asking for its version");
    description = fmt::format("CUDA {}.{}, NCCL {}", runtime / 1000, runtime % 1000 / 10, nccl);
    for (int gpu = 0; gpu < gpus; ++gpu) {
      cudaDeviceProp properties{};
      check(cudaGetDeviceProperties(&properties, gpu), "describing a GPU");
      description += fmt::format("; {} (sm_{}{}, {})", properties.name, properties.major, properties.minor,
                                 describe_bytes(static_cast<double>(properties.totalGlobalMem)));
    }
    return true;
  } catch (const BackendError& error) {
    description = error.what();
    return false;
  }
}

}  // namespace shardsim::internal::cuda
