#include "tests/backends/cuda/double/link.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "tests/backends/cuda/double/platform.hpp"

namespace cuda_double {
namespace {

struct PostOffice {
  std::set<std::string> residents;
  std::map<std::string, std::string> letters;
};

PostOffice& post_office() {
  static auto* const office = new PostOffice;
  return *office;
}

}  // namespace

Link::Link(std::string name, std::vector<std::string> addresses, int rank)
    : name_(std::move(name)), addresses_(std::move(addresses)), rank_(rank) {
  post_office().residents.insert(addresses_[rank]);
}

std::string Link::unique_name() {
  std::random_device random;
  return std::filesystem::temp_directory_path() / fmt::format("shardsim-double-{:08x}{:08x}", random(), random());
}

bool Link::is_in_this_process(int peer) const { return post_office().residents.contains(addresses_[peer]); }

std::string Link::next_ticket(const std::string& channel, int from, int to, std::map<std::string, int>& counts) const {
  const std::string route = fmt::format("{}-{}-{}-{}", name_, channel, from, to);
  return fmt::format("{}-{}", route, counts[route]++);
}

void Link::post(const std::string& channel, int peer, std::string letter) {
  const std::string ticket = next_ticket(channel, rank_, peer, posted_);
  if (is_in_this_process(peer)) {
    post_office().letters[ticket] = std::move(letter);
    return;
  }
  // The reader must never see half a letter.
  const std::string draft = ticket + ".draft";
  require((std::ofstream(draft, std::ios::binary) << letter << std::flush).good(), "a temporary folder that is full");
  std::filesystem::rename(draft, ticket);
}

std::string Link::expect(const std::string& channel, int peer) { return next_ticket(channel, peer, rank_, expected_); }

std::optional<std::string> Link::collect(const std::string& ticket) {
  if (auto held = post_office().letters.extract(ticket)) return std::move(held.mapped());
  std::ifstream file(ticket, std::ios::binary);
  if (!file) return std::nullopt;
  std::string letter(std::filesystem::file_size(ticket), '\0');
  file.read(letter.data(), std::ssize(letter));
  std::filesystem::remove(ticket);
  return letter;
}

}  // namespace cuda_double
