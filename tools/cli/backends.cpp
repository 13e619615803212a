#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {

ExitStatus backends_command() {
  std::string text;
  for (const auto& [name, is_available, description] : list_backends()) {
    text += fmt::format("{:<5} {:<12} {}\n", name, is_available ? "available" : "unavailable", description);
  }
  write_whole("", text);
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
