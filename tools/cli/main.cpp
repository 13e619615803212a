#include <csignal>
#include <new>

#include "core/base/errors.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

ExitStatus dispatch_or_explain(int argc, const char* const* argv) {
  try {
    return dispatch(argc, argv);
  } catch (const BackendError& error) {
    print_error(std::string("shardsim: ") + error.what());
    return ExitStatus::BackendFailed;
  } catch (const std::bad_alloc&) {
    print_error("shardsim: out of memory");
  } catch (const std::exception& error) {
    print_error(std::string("shardsim: ") + error.what());
  }
  return ExitStatus::BadInput;
}

}  // namespace
}  // namespace shardsim::internal::cli

int main(int argc, char** argv) {
  // A report that is past the limit on a file's size is then a failed write, which leaves nothing behind.
  std::signal(SIGXFSZ, SIG_IGN);
  return static_cast<int>(shardsim::internal::cli::dispatch_or_explain(argc, argv));
}
