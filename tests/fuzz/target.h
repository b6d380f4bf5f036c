// What each fuzz target defines. tools/fuzz links one with libFuzzer, and its test with seeded
// mutations.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace banyan::fuzz {

// It returns valid inputs, to start from.
std::vector<std::string> Seeds();
// Returns whether the input was accepted whole. Aborts where that breaks a promise.
bool Feed(std::string_view input);

inline void Require(bool promise) {
  if (!promise) std::abort();
}

}  // namespace banyan::fuzz
