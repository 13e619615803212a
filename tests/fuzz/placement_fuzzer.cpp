#include "tests/fuzz/round_trip.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardsim::internal;
  check_round_trip({reinterpret_cast<const char*>(data), size}, parse_placements);
  return 0;
}
