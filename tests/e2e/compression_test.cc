// Compression through the public API and real processes.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/support/ranks.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int64_t kCount = 100'000;

float Value(int64_t index, int salt) {
  return std::sin(static_cast<float>(index * 7 + salt * 1001));
}

TEST_CASE("All-reduces add up to the true sum after an exact round, past an overflow in between") {
  Daemons daemons;
  daemons.StartShard("ps0");
  const Options options{.routing = "unicast", .compression = GENERATE("topk:0.05", "sign", "int4")};
  CheckAllOk(RunRanks(daemons, 2, options, [](Worker& worker) -> Status {
    std::vector<float> values(kCount);
    std::vector<float> exact(kCount);
    std::vector<double> owed(kCount);
    RETURN_UNLESS_OK(worker.Declare(
        {{.name = "g", .shape = {kCount}}, {.name = "e", .shape = {kCount}, .exact = true}}));
    double worst = 0;
    for (int round = 0; round < 6; ++round) {
      const bool overflow = round == 2;
      for (int64_t i = 0; i < kCount; ++i) exact[i] = Value(i, 2 * round + worker.rank());
      values = overflow ? std::vector<float>(kCount, INFINITY) : exact;
      if (round == 5) RETURN_UNLESS_OK(worker.MakeRoundExact());
      worker.AllReduce("g", values);
      worker.AllReduce("e", exact);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
      RETURN_UNLESS_OK(
          Expect(std::isinf(values[9]) == overflow, "an overflow shows in its own round alone"));
      worst = 0;
      for (int64_t i = 0; i < kCount && !overflow; ++i)
        worst = std::max(worst, std::abs(owed[i] += exact[i] - values[i]));
      RETURN_UNLESS_OK(Expect(overflow || (worst < 1e-5) == (round == 5),
                              "only the exact round settles the sum"));
    }
    return {};
  }));
}

TEST_CASE("An exact round bypasses EF21's momentum") {
  Daemons daemons;
  daemons.StartShard("ps0");
  CheckAllOk(RunRanks(daemons, 2, {.compression = "int8", .feedback = "ef21-momentum"},
                      [](Worker& worker) -> Status {
                        RETURN_UNLESS_OK(worker.Declare({{"g", {kCount}}}));
                        for (const float expected : {1.0F, 10.0F}) {
                          std::vector<float> values(kCount, 10);
                          if (expected == 10) RETURN_UNLESS_OK(worker.MakeRoundExact());
                          worker.AllReduce("g", values);
                          RETURN_UNLESS_OK(worker.EndRound().Wait());
                          RETURN_UNLESS_OK(Expect(std::abs(values[7] - expected) < 0.03,
                                                  "a tenth, and then all"));
                        }
                        return {};
                      }));
}

TEST_CASE("A lossless broadcast of weights that mostly stay the same sends only the changes") {
  Daemons daemons;
  daemons.StartShard("ps0");
  CheckAllOk(RunRanks(
      daemons, 3, {.routing = "unicast", .compression = "lossless"}, [](Worker& worker) -> Status {
        std::vector<uint16_t> expected(kCount);
        std::vector<uint16_t> weights(kCount);
        RETURN_UNLESS_OK(
            worker.Declare({{.name = "w", .shape = {kCount}, .type = DataType::kBFloat16}}));
        for (int round = 0; round < 11; ++round) {
          for (int64_t i = round; i < kCount; i += round == 0 ? 1 : 100)
            expected[i] = 0x3c00 + (i + round) % 999;
          const int root = round % 3;
          weights = worker.rank() == root ? expected : std::vector<uint16_t>(kCount);
          worker.Broadcast("w", weights, root);
          RETURN_UNLESS_OK(worker.EndRound().Wait());
          RETURN_UNLESS_OK(Expect(weights == expected, "every bit arrives"));
        }
        return {};
      }));
  // The first round whole, and then 1% of the elements at three bytes each.
  constexpr double kBytes = kCount * (2 + 10 * 0.01 * 3);
  nlohmann::json shard;
  REQUIRE(Eventually([&] {
    return (shard = daemons.Status()["ended_jobs"][0]["shards"][0])["sent_tensor_bytes"] >=
           3 * kBytes;
  }));
  CHECK(shard["received_tensor_bytes"] < 1.02 * kBytes);
  CHECK(shard["sent_tensor_bytes"] < 3 * 1.02 * kBytes);
}

TEST_CASE("Ranks that disagree on an exact round fail the job, and a late request is refused") {
  Daemons daemons;
  daemons.StartShard("ps0");
  const auto body = [](Worker& worker) -> Status {
    std::vector<float> values(kCount);
    RETURN_UNLESS_OK(worker.Declare({{"g", {kCount}}}));
    if (worker.rank() == 0) RETURN_UNLESS_OK(worker.MakeRoundExact());
    worker.AllReduce("g", values);
    const Status late = worker.MakeRoundExact();
    const Status round = worker.EndRound().Wait();
    return late.code() == Status::Code::kInvalidArgument ? round
                                                         : Expect(false, "it was not refused");
  };
  for (const Status& status : RunRanks(daemons, 2, {.compression = "int8"}, body)) {
    CHECK_THAT(status.message(), ContainsSubstring("only one made this round exact"));
  }
}

TEST_CASE("The benchmark says whether a compressed round was exact") {
  const auto [flags, exact] =
      GENERATE(table<Arguments, bool>({{{"--compression=topk:0.01"}, false},
                                       {{"--compression=int8", "--feedback=ef21"}, false},
                                       {{"--compression=adaptive", "--step-time=600"}, true}}));
  Process run(Banyan(Arguments{"run", "-n", "3", "--shards=2", "--topology", SpineLeafFile()} +
                     flags + Arguments{"--"}) +
              Banyan({"worker", "bench", "--op=step", "--size=3MiB", "--rounds=3", "--json"}));
  CHECK(run.Wait() == 0);
  CHECK_THAT(run.out(), ContainsSubstring(R"("verified": true)") &&
                            !ContainsSubstring(exact ? R"("exact": false)" : R"("exact": true)"));
}

}  // namespace
}  // namespace banyan::testing
