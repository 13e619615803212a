#include "backends/cuda/rendezvous.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <list>
#include <memory>
#include <set>
#include <system_error>

#include "core/base/errors.hpp"

namespace shardsim::internal::cuda {
namespace {

/// What a process says first. The mark tells it from whatever else may find the port.
struct Greeting {
  static constexpr uint64_t our_mark = 0x73686172'6473696DU;

  uint64_t mark = 0;
  int32_t process = 0;
  int32_t process_count = 0;
};

enum class Progress : uint8_t { Waiting, Done, Broken };

/// Never blocks.
class Socket {
 public:
  static constexpr int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  explicit Socket(const addrinfo& address) : Socket(socket(address.ai_family, SOCK_STREAM | flags, 0)) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  /// A socket sends one message, which is small enough for the empty buffer of a new connection.
  bool send_all(std::span<const std::byte> bytes) const {
    return send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }

  /// A socket receives one message; each call takes what has come of it.
  Progress receive(std::span<std::byte> bytes) {
    const ssize_t count = recv(descriptor_, bytes.data() + received_, bytes.size() - received_, 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Progress::Waiting;
    if (count <= 0) return Progress::Broken;
    received_ += static_cast<size_t>(count);
    return received_ == bytes.size() ? Progress::Done : Progress::Waiting;
  }

 private:
  int descriptor_;
  size_t received_ = 0;
};

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

std::string place_of(const Job& job) { return fmt::format("{}:{}", job.address, job.port); }

Addresses resolve(const Job& job) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(job.address.c_str(), std::to_string(job.port).c_str(), &hints, &found)) {
    throw BackendError(fmt::format("MASTER_ADDR \"{}\" cannot be resolved: {}", job.address, gai_strerror(status)));
  }
  return {found, freeaddrinfo};
}

std::unique_ptr<Socket> listen_at(const Job& job) {
  const Addresses addresses = resolve(job);
  int cause = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    auto listener = std::make_unique<Socket>(*address);
    const int descriptor = listener->descriptor();
    const int on = 1;
    if (descriptor >= 0 && setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(descriptor, address->ai_addr, address->ai_addrlen) == 0 && listen(descriptor, SOMAXCONN) == 0) {
      return listener;
    }
    cause = errno;
    if (cause == EADDRINUSE) break;
  }
  throw BackendError(fmt::format("process 0 cannot listen on {}: {}; MASTER_ADDR and SHARDSIM_PORT choose the place",
                                 place_of(job), std::generic_category().message(cause)));
}

void serve(const Job& job, std::span<const std::byte> bytes, const Deadline& deadline) {
  struct Visitor {
    explicit Visitor(int descriptor) : socket(descriptor) {}

    Socket socket;
    Greeting greeting;
  };

  const std::unique_ptr<Socket> listener = listen_at(job);
  std::set<int> missing;
  for (int process = 1; process < job.process_count; ++process) missing.insert(process);

  const auto is_dealt_with = [&](Visitor& visitor) {
    const Greeting& greeting = visitor.greeting;
    const Progress progress = visitor.socket.receive(std::as_writable_bytes(std::span(&visitor.greeting, 1)));
    if (progress != Progress::Done || greeting.mark != Greeting::our_mark) return progress != Progress::Waiting;
    if (greeting.process_count != job.process_count || !missing.contains(greeting.process)) {
      throw BackendError(
          fmt::format("a process {} of {} came to {}, where this job of {} expects none; does another "
                      "job use the same SHARDSIM_PORT?",
                      greeting.process, greeting.process_count, place_of(job), job.process_count));
    }
    if (visitor.socket.send_all(bytes)) missing.erase(greeting.process);
    return true;
  };
  std::list<Visitor> visitors;
  const bool all_came = deadline.wait_until([&] {
    const int accepted = accept4(listener->descriptor(), nullptr, nullptr, Socket::flags);
    if (accepted >= 0) visitors.emplace_back(accepted);
    visitors.remove_if(is_dealt_with);
    return missing.empty();
  });
  if (all_came) return;
  throw BackendError(fmt::format("these processes did not come to {} within {} s: {}", place_of(job),
                                 deadline.seconds(), fmt::join(missing, ", ")));
}

bool fetch_from(const addrinfo& address, const Job& job, std::span<std::byte> bytes, const Deadline& deadline) {
  Socket server(address);
  if (connect(server.descriptor(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) return false;
  pollfd connection{.fd = server.descriptor(), .events = POLLOUT};
  if (!deadline.wait_until([&] { return poll(&connection, 1, 0) > 0; })) return false;

  const Greeting greeting{Greeting::our_mark, job.process, job.process_count};
  if (!server.send_all(std::as_bytes(std::span(&greeting, 1)))) return false;
  Progress progress = Progress::Waiting;
  deadline.wait_until([&] {
    progress = server.receive(bytes);
    return progress != Progress::Waiting;
  });
  return progress == Progress::Done;
}

void fetch(const Job& job, std::span<std::byte> bytes, const Deadline& deadline) {
  constexpr std::chrono::milliseconds between_tries(20);
  const Addresses addresses = resolve(job);
  const bool fetched = deadline.wait_until([&] {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      if (fetch_from(*address, job, bytes, deadline)) return true;
    }
    std::this_thread::sleep_for(between_tries);
    return false;
  });
  if (fetched) return;
  throw BackendError(fmt::format("process 0 did not answer at {} within {} s", place_of(job), deadline.seconds()));
}

}  // namespace

void broadcast_over_tcp(const Job& job, std::span<std::byte> bytes, const Deadline& deadline) {
  if (job.process == 0) return serve(job, bytes, deadline);
  fetch(job, bytes, deadline);
}

}  // namespace shardsim::internal::cuda
