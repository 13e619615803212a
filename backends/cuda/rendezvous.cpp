#include "backends/cuda/rendezvous.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <list>
#include <memory>
#include <set>
#include <system_error>
#include <vector>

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

bool is_loopback(const addrinfo* address) {
  constexpr uint8_t loopback_network = 127;
  if (address->ai_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address->ai_addr)->sin_addr.s_addr) >> 24U == loopback_network;
  }
  const in6_addr& six = reinterpret_cast<const sockaddr_in6*>(address->ai_addr)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&six) || (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == loopback_network);
}

std::vector<const addrinfo*> listed(const Addresses& addresses) {
  std::vector<const addrinfo*> all;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next)
    all.push_back(address);
  return all;
}

std::string loopback_advice(const Job& job) {
  return fmt::format(
      "MASTER_ADDR \"{}\"{} resolves to the loopback on process {}, which no other machine can reach; set it to an "
      "address of process 0's machine that all can reach",
      job.address, std::getenv("MASTER_ADDR") == nullptr ? " (the default)" : "", job.process);
}

std::unique_ptr<Socket> listen_at(const Job& job, const std::vector<const addrinfo*>& addresses) {
  int cause = 0;
  for (const addrinfo* address : addresses) {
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

void serve(const Job& job, std::vector<const addrinfo*> addresses, std::span<const std::byte> bytes,
           const Deadline& given) {
  struct Visitor {
    explicit Visitor(int descriptor) : socket(descriptor) {}

    Socket socket;
    Greeting greeting;
  };

  const bool is_out_of_reach = std::ranges::all_of(addresses, is_loopback);
  const bool is_spread = job.spread == Spread::SeveralLaunchers || job.spread == Spread::SeveralMachines;
  if (is_spread && !is_out_of_reach) std::erase_if(addresses, is_loopback);
  // Launchers start their processes together, so any that share this machine will soon be here.
  constexpr double seconds_for_neighbours = 10;
  const Deadline deadline =
      is_spread && is_out_of_reach ? Deadline(std::min(seconds_for_neighbours, given.seconds())) : given;

  const std::unique_ptr<Socket> listener = listen_at(job, addresses);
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
  std::string message =
      fmt::format("of the {} processes that {} gives, these did not come to {} within {} s: {}", job.process_count,
                  job.count_variable, place_of(job), deadline.seconds(), fmt::join(missing, ", "));
  if (is_out_of_reach && job.spread != Spread::OneMachine) {
    message += ". If the job spans machines, the cause is that " + loopback_advice(job);
  }
  throw BackendError(message);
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

void fetch(const Job& job, const std::vector<const addrinfo*>& addresses, std::span<std::byte> bytes,
           const Deadline& deadline) {
  constexpr std::chrono::milliseconds between_tries(20);
  const bool fetched = deadline.wait_until([&] {
    for (const addrinfo* address : addresses) {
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
  const Addresses resolved = resolve(job);
  const std::vector<const addrinfo*> addresses = listed(resolved);
  if (job.spread == Spread::SeveralMachines && std::ranges::all_of(addresses, is_loopback)) {
    throw BackendError("the job spans machines, but " + loopback_advice(job));
  }
  if (job.process == 0) return serve(job, addresses, bytes, deadline);
  fetch(job, addresses, bytes, deadline);
}

}  // namespace shardsim::internal::cuda
