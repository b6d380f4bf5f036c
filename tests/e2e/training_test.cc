// Training through real daemons gives what one process would.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/random.h"
#include "kernels/sum.h"
#include "tests/support/ranks.h"
#include "tests/support/reference_optimizer.h"

namespace banyan::testing {
namespace {

constexpr int kWorkers = 5;
constexpr int kSamplesPerWorker = 2;
constexpr int kRounds = 50;
// The first spreads over three shards. Each tensor is a group of its own.
constexpr std::array<int64_t, 3> kSizes = {50'001, 777, 3};

using Kind = kernels::OptimizerSettings::Kind;
constexpr std::array<kernels::OptimizerSettings, 3> kSettings = {{
    {.learning_rate = 0.05, .weight_decay = 0.01, .momentum = 0.9, .nesterov = true},
    {.kind = Kind::kAdamW,
     .learning_rate = 0.01,
     .weight_decay = 0.1,
     .beta1 = 0.9,
     .beta2 = 0.99,
     .epsilon = 1e-3},
    {.kind = Kind::kAdam,
     .learning_rate = 0.02,
     .weight_decay = 0.1,
     .beta1 = 0.8,
     .beta2 = 0.999,
     .epsilon = 1e-3},
}};

double LearningRate(size_t group, int round) {
  return kSettings[group].learning_rate / (1 + round / 25.0);
}

float Initial(size_t tensor, size_t index) { return SignedUnit(RandomBits(tensor, index)); }

// It is the gradient of the loss (a * w - b)^2 / 2, averaged over a range of a round's samples (a,
// b).
double Gradient(double weight, size_t tensor, size_t index, int round, int first, int count) {
  double sum = 0;
  for (int sample = first; sample < first + count; ++sample) {
    const uint64_t bits = RandomBits(RandomBits(100 * round + sample, tensor), index);
    const double a = SignedUnit(bits);
    sum += a * (a * weight - SignedUnit(bits >> 32));
  }
  return sum / count;
}

using Parameters = std::array<std::vector<float>, 3>;

Parameters TrainInOneProcess() {
  Parameters result;
  for (size_t tensor = 0; tensor < kSizes.size(); ++tensor) {
    for (int64_t index = 0; index < kSizes[tensor]; ++index) {
      ReferenceParameter parameter{.value = Initial(tensor, index)};
      for (int round = 0; round < kRounds; ++round) {
        kernels::OptimizerSettings settings = kSettings[tensor];
        settings.learning_rate = LearningRate(tensor, round);
        parameter.Step(settings, Gradient(parameter.value, tensor, index, round, 0,
                                          kWorkers * kSamplesPerWorker));
      }
      result[tensor].push_back(static_cast<float>(parameter.value));
    }
  }
  return result;
}

Status TrainAsRank(Worker& worker, Parameters& weights) {
  std::vector<Tensor> tensors;
  Parameters gradients;
  for (size_t tensor = 0; tensor < kSizes.size(); ++tensor) {
    // Only rank 0's initial values count.
    for (int64_t index = 0; index < kSizes[tensor]; ++index) {
      weights[tensor].push_back(worker.rank() == 0 ? Initial(tensor, index) : 99);
    }
    gradients[tensor].resize(kSizes[tensor]);
    tensors.push_back(
        {std::to_string(tensor), {kSizes[tensor]}, weights[tensor], DataType::kFloat32, tensor});
  }
  RETURN_UNLESS_OK(
      worker.Declare(tensors, {Sgd{.momentum = 0.9, .weight_decay = 0.01, .nesterov = true},
                               AdamW{.beta2 = 0.99, .epsilon = 1e-3, .weight_decay = 0.1},
                               Adam{.beta1 = 0.8, .epsilon = 1e-3, .weight_decay = 0.1}}));
  for (int round = 0; round < kRounds; ++round) {
    for (size_t group = 0; group < kSizes.size(); ++group) {
      RETURN_UNLESS_OK(worker.SetLearningRate(LearningRate(group, round), group));
    }
    for (size_t tensor = 0; tensor < kSizes.size(); ++tensor) {
      for (int64_t index = 0; index < kSizes[tensor]; ++index) {
        gradients[tensor][index] =
            static_cast<float>(Gradient(weights[tensor][index], tensor, index, round,
                                        worker.rank() * kSamplesPerWorker, kSamplesPerWorker));
      }
      worker.Push(tensors[tensor].name, gradients[tensor]);
      worker.Pull(tensors[tensor].name, weights[tensor]);
    }
    RETURN_UNLESS_OK(worker.EndRound().Wait());
  }
  return {};
}

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() &&
         std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

TEST_CASE("After 50 rounds, parameters equal those of one process on the combined batch") {
  static const Parameters expected = TrainInOneProcess();
  const std::string routing = GENERATE("path-aware", "random", "unicast");
  const int shards = GENERATE(1, 3);
  const Arguments relays = GENERATE(AllSwitches(), Arguments{"spine1", "leaf1"}, Arguments{});
  CAPTURE(routing, shards, relays);

  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays(relays);
  for (int shard = 0; shard < shards; ++shard) daemons.StartShard("ps" + std::to_string(shard));
  std::array<Parameters, kWorkers> weights;
  REQUIRE(
      Errors(RunRanks(daemons, kWorkers, {.shards = shards, .routing = routing},
                      [&](Worker& worker) { return TrainAsRank(worker, weights[worker.rank()]); }))
          .empty());

  for (size_t tensor = 0; tensor < kSizes.size(); ++tensor) {
    float worst = 0;
    for (int64_t index = 0; index < kSizes[tensor]; ++index) {
      const float error = std::abs(weights[0][tensor][index] - expected[tensor][index]);
      if (!(error <= worst)) worst = error;
    }
    // Fifty steps on values near 1, where float32's spacing is 1.2e-7.
    CHECK(worst < 3e-6);
    for (const Parameters& copy : weights) CHECK(SameBits(copy[tensor], weights[0][tensor]));
  }
  const nlohmann::json tree = daemons.Status()["ended_jobs"][0]["trees"][0];
  if (routing == "unicast" || relays.empty()) CHECK(tree.at("relays").empty());
  if (routing != "unicast" && relays == AllSwitches()) CHECK(!tree.at("relays").empty());
  CHECK(Eventually([&] { return daemons.HoldsNothing(); }));
}

TEST_CASE("With relays and 8 workers, a shard sends and receives each byte once, plus 2% at most") {
  const std::string routing = GENERATE("path-aware", "random");
  constexpr double kBytes = 10.0 * 4 * 1024 * 1024;
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays(AllSwitches());
  Process& shard = daemons.StartShard("ps0");
  for (int rank = 0; rank < 8; ++rank) {
    daemons.StartBench(rank, 8, {"--op=step", "--size=4MiB", "--rounds=10", "--routing", routing});
  }
  REQUIRE(shard.Wait() == 0);
  const nlohmann::json traffic = daemons.Status()["ended_jobs"][0]["shards"][0];
  for (const std::string direction : {"sent", "received"}) {
    CHECK(traffic.at(direction + "_tensor_bytes") == kBytes);
    CHECK(traffic.at(direction + "_bytes") > kBytes);
    CHECK(traffic.at(direction + "_bytes") <= 1.02 * kBytes);
  }
}

TEST_CASE("Half-precision parameters keep a float32 master, so small steps add up") {
  const auto [type, element_type] = GENERATE(table<DataType, kernels::ElementType>(
      {{DataType::kFloat16, kernels::ElementType::kFloat16},
       {DataType::kBFloat16, kernels::ElementType::kBFloat16}}));
  const auto narrow = [&](float value) {
    uint16_t bits = 0;
    kernels::Narrow(&value, element_type, &bits, 1);
    return bits;
  };
  Daemons daemons;
  daemons.StartShard("ps0");
  std::array<std::vector<uint16_t>, 2> weights;
  CheckAllOk(RunRanks(daemons, 2, {}, [&](Worker& worker) -> Status {
    std::vector<uint16_t>& own = weights[worker.rank()];
    own.assign(100, narrow(1));
    const std::vector<uint16_t> gradient(100, narrow(1));
    // Each step is below half of either type's spacing at 1.
    RETURN_UNLESS_OK(worker.Declare({{"w", {100}, own, type}}, {Sgd{0x1p-13}}));
    for (int round = 0; round < 128; ++round) {
      worker.Pull("w", own);
      worker.Push("w", gradient);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
    }
    return {};
  }));
  for (const std::vector<uint16_t>& own : weights)
    CHECK(own == std::vector(100, narrow(1 - 0x1p-6F)));
}

TEST_CASE("With --deterministic, every routing and number of shards gives the same checksums") {
  std::vector<std::string> checksums;
  for (const auto& [routing, shards] :
       {std::pair("path-aware", 1), {"random", 2}, {"unicast", 3}}) {
    Process run(Banyan({"run", "-n", "5", "--shards", std::to_string(shards), "--topology",
                        SpineLeafFile(), "--routing", routing, "--deterministic", "--"}) +
                Banyan({"worker", "bench", "--op=step", "--size=1MiB", "--rounds=3", "--json"}));
    REQUIRE(run.Wait() == 0);
    std::istringstream lines(run.out());
    for (std::string line; std::getline(lines, line);) {
      const nlohmann::json round = nlohmann::json::parse(line);
      if (round.at("round") == 2) checksums.push_back(round.at("checksum"));
    }
  }
  CHECK(checksums == std::vector(15, checksums.at(0)));
}

}  // namespace
}  // namespace banyan::testing
