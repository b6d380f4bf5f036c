// One job under a random schedule of faults, each of which it must survive.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace banyan::sim {

struct Verdict {
  // It is empty where all results were right, all members ended well and nothing is held.
  std::string problem;
  std::map<std::string, int> faults;
  std::map<std::string, int> seen;  // What else came about, such as a late worker.
  uint64_t rounds = 0;
  // A hash of the time of every event and of the bytes of every chunk. A change that leaves it as
  // it was has not changed what the protocol does.
  uint64_t fingerprint = 0;
};

// From here on, jobs have relaxed consistency or tables, and may take local steps, weigh their
// workers and change shards.
inline constexpr uint64_t kFirstRelaxedSeed = 1'000'000;

// From here on, most relays forward in the kernel, and datagrams are lost, doubled and reordered.
// Every other job is as above.
inline constexpr uint64_t kFirstMulticastSeed = 2'000'000;

// Each such range of seeds has all of those kinds of job. Its processes have one engine each in the
// first, two in the second, and four in the third. In the fourth, each has from one to four, and
// in the fifth one again. From the second on, most jobs let a grant stand over close rounds.
inline constexpr uint64_t kSeedsForEngines = 10'000'000;

// The same seed gives the same run.
Verdict RunFaultScenario(uint64_t seed, const std::function<void(std::string_view)>& log = nullptr);

}  // namespace banyan::sim
