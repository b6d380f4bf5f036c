#include <catch2/catch_test_macros.hpp>

#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

TEST_CASE("A tensor over 4 GiB makes the trip") {
  constexpr int64_t kElements = (int64_t{1} << 30) + 1'000'003;
  // The period is prime, so an offset that wraps at a power of two shows.
  constexpr int64_t kPeriod = 1'000'003;
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays({"leaf0"});
  daemons.StartShard("ps0");
  std::array<int64_t, 2> wrong = {-1, -1};
  CheckAllOk(RunRanks(daemons, 2, {}, [&](Worker& worker) -> Status {
    std::vector<float> values(kElements);
    for (int64_t i = 0; i < kElements; ++i) {
      values[i] = static_cast<float>(i % kPeriod + 2 * worker.rank());
    }
    RETURN_UNLESS_OK(worker.Declare({{"huge", {kElements}}}, {Sgd{1}}));
    worker.Pull("huge", values);
    worker.Push("huge", values);
    RETURN_UNLESS_OK(worker.EndRound().Wait());
    int64_t count = 0;
    for (int64_t i = 0; i < kElements; ++i) {
      count += values[i] == -static_cast<float>(i % kPeriod + 1) ? 0 : 1;
    }
    wrong[worker.rank()] = count;
    return {};
  }));
  CHECK(wrong == std::array<int64_t, 2>{0, 0});
}

}  // namespace
}  // namespace banyan::testing
