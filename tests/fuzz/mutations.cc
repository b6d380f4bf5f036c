// A quick run of a fuzz target, with no fuzzer.

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "tests/fuzz/target.h"

namespace banyan::fuzz {

namespace {

TEST_CASE("The seeds are accepted, and their mutations break no promise") {
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& seed : Seeds()) {
    REQUIRE(Feed(seed));
    for (int time = 0; time < 500; ++time) {
      std::string input = seed;
      input[random() % input.size()] =
          time % 2 == 0 ? static_cast<char>(random()) : input[random() % input.size()];
      if (time % 10 == 0) input.resize(random() % input.size());
      refused += Feed(input) ? 0 : 1;
    }
  }
  CHECK(refused > 50);
}

}  // namespace

}  // namespace banyan::fuzz
