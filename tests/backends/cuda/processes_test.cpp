// Jobs of two processes, which meet on the loopback interface.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "tests/backends/cuda/fixture.hpp"

namespace shardsim::internal {
namespace {

/// A loopback port that stays reserved, so that nothing else can be reached through it. The backend may listen on
/// it, until this does.
class Port {
 public:
  Port() {
    const int on = 1;
    socklen_t size = sizeof(address_);
    REQUIRE(setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0);
    REQUIRE(bind(descriptor_, address(), size) == 0);
    REQUIRE(getsockname(descriptor_, address(), &size) == 0);
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() { close(descriptor_); }

  int number() const { return ntohs(address_.sin_port); }
  void occupy() const { REQUIRE(listen(descriptor_, 1) == 0); }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  int descriptor_ = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

/// The environment of process 0 of 2, with a folder for the double's letters that goes when the job does.
class TwoProcesses : public OnDouble {
 public:
  TwoProcesses() : OnDouble(2) {
    REQUIRE(mkdtemp(letters_.data()) != nullptr);
    setenv("TMPDIR", letters_.c_str(), 1);
    set("WORLD_SIZE", 2);
    set("RANK", 0);
    set("SHARDSIM_PORT", port.number());
  }
  ~TwoProcesses() {
    if (peer_ > 0) CHECK(peer_succeeded());
    std::error_code ignored;
    std::filesystem::remove_all(letters_, ignored);
    setenv("TMPDIR", temporary_.c_str(), 1);
  }

  /// Runs `body` as process 1, where it must give true.
  void start_peer(const std::function<bool()>& body) {
    peer_ = fork();
    REQUIRE(peer_ >= 0);
    if (peer_ > 0) return;
    set("RANK", 1);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "process 1: %s\n", error.what());
      _exit(1);
    }
  }

  Port port;

 private:
  bool peer_succeeded() const {
    int status = -1;
    return waitpid(peer_, &status, 0) == peer_ && status == 0;
  }

  std::filesystem::path temporary_ = std::filesystem::temp_directory_path();
  std::string letters_ = temporary_ / "shardsim-XXXXXX";
  pid_t peer_ = 0;
};

struct Seen {
  std::vector<std::string> texts;
  std::vector<double> gathered;
  std::vector<double> received;

  bool operator==(const Seen&) const = default;
};

Seen take_part() {
  const std::unique_ptr<Backend> backend = open_double();
  const int own = backend->process();
  Seen seen{backend->share(own == 0 ? "" : std::string("a\0b", 3), "the texts")};
  const auto held_by = [&](int owner) { return numbers({owner + 1}, DType::Int32, backend->device(owner)); };
  const auto room_on = [&](int owner, int size) { return Tensor::empty({size}, DType::Int32, backend->device(owner)); };

  const std::array groups{GroupCall{{1, 0}, {held_by(1), held_by(0)}, {room_on(1, 2), room_on(0, 2)}}};
  backend->collective(CollectiveKind::AllGather, Fold::Sum, groups, "a gather");
  seen.gathered = values_of(groups[0].receive[1 - own]);

  const std::array transfers{Transfer{1, 0, held_by(1), room_on(0, 1)}, Transfer{0, 1, held_by(0), room_on(1, 1)}};
  backend->exchange(transfers, "a swap");
  seen.received = values_of(transfers[own].target);
  return seen;
}

TEST_CASE("two processes meet, share texts, gather and swap") {
  TwoProcesses job;
  const std::vector<std::string> texts{"", std::string("a\0b", 3)};
  job.start_peer([&] { return take_part() == Seen{texts, {2, 1}, {1}} && platform().live_count() == 0; });
  CHECK(take_part() == Seen{texts, {2, 1}, {2}});
}

TEST_CASE("a peer that has gone ends the next collective, by name") {
  TwoProcesses job;
  job.start_peer([] { return open_double()->process() == 1; });
  const std::unique_ptr<Backend> backend = open_double(3);
  CHECK_THROWS_WITH(backend->share("digest", "the comparison of scenarios"),
                    mentions("the comparison of scenarios failed: it did not end within 3 s"));
}

TEST_CASE("a process that is alone says who is missing") {
  const TwoProcesses job;
  CHECK_THROWS_WITH(open_double(impatient_seconds), mentions("did not come to 127.0.0.1:") && mentions("0.05 s: 1"));
  OnDouble::set("RANK", 1);
  CHECK_THROWS_WITH(open_double(impatient_seconds), mentions("process 0 did not answer at 127.0.0.1:"));
}

TEST_CASE("a port that is taken, or a process of another job, is an error") {
  TwoProcesses job;
  SECTION("taken") {
    job.port.occupy();
    CHECK_THROWS_WITH(open_double(), mentions("cannot listen") && mentions("SHARDSIM_PORT"));
  }
  SECTION("another job") {
    job.start_peer([] {
      OnDouble::set("WORLD_SIZE", 3);
      try {
        open_double(2);
      } catch (const BackendError&) {
        return true;
      }
      return false;
    });
    CHECK_THROWS_WITH(open_double(), mentions("a process 1 of 3"));
  }
}

TEST_CASE("a job that spans machines is told at once that the loopback cannot serve it") {
  const TwoProcesses job;
  unsetenv("WORLD_SIZE");
  const int rank = GENERATE(0, 1);
  OnDouble::set("SLURM_PROCID", rank);
  OnDouble::set("SLURM_STEP_NUM_TASKS", 2);
  OnDouble::set("SLURM_STEP_NUM_NODES", 2);
  CHECK_THROWS_WITH(open_double(impatient_seconds),
                    mentions("the job spans machines, but MASTER_ADDR \"127.0.0.1\" (the default) resolves to the"));
  for (const char* address : {"localhost", "127.0.1.1", "::1", "::ffff:127.0.0.1"}) {
    setenv("MASTER_ADDR", address, 1);
    CHECK_THROWS_WITH(open_double(impatient_seconds),
                      mentions(fmt::format("machines, but MASTER_ADDR \"{}\" resolves to the loopback on process {}",
                                           address, rank)));
  }
}

TEST_CASE("the loopback is blamed for a missing process only where that may be on another machine") {
  const TwoProcesses job;
  CHECK_THROWS_WITH(open_double(impatient_seconds), mentions("resolves to the loopback on process 0"));
  OnDouble::set("LOCAL_WORLD_SIZE", 1);
  CHECK_THROWS_WITH(open_double(impatient_seconds), mentions("resolves to the loopback on process 0"));
  OnDouble::set("LOCAL_WORLD_SIZE", 2);
  CHECK_THROWS_WITH(open_double(impatient_seconds), mentions("that WORLD_SIZE gives") && !mentions("loopback"));
}

TEST_CASE("two torchruns on one machine meet on the loopback") {
  TwoProcesses job;
  OnDouble::set("LOCAL_WORLD_SIZE", 1);
  job.start_peer([] { return open_double()->share("b", "the texts")[0] == "a"; });
  CHECK(open_double()->share("a", "the texts")[1] == "b");
}

}  // namespace
}  // namespace shardsim::internal
