// One job under a random schedule of faults, each of which it must survive.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace banyan::sim {

struct Verdict {
  std::string
      problem;  // Empty where all results were right, all members ended well and nothing is held.
  std::map<std::string, int> faults;
  uint64_t rounds = 0;
  uint32_t fingerprint = 0;  // Of the whole log.
};

// The same seed gives the same run.
Verdict RunOrdeal(uint64_t seed, const std::function<void(std::string_view)>& log = nullptr);

}  // namespace banyan::sim
