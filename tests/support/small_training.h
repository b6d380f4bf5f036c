// A small deterministic job with AdamW, whose gradients depend on the round, the rank and the
// weights. The stored checkpoints under tests/e2e/fixtures are its, so it must never change.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <set>
#include <vector>

#include "tests/support/ranks.h"

namespace banyan::testing {

struct SmallTraining {
  struct Weights {
    // Large enough that one, two and three shards each cut it otherwise.
    std::vector<float> matrix = std::vector<float>(size_t{200} * 170, 0.5F);
    std::vector<uint16_t> bias = std::vector<uint16_t>(7, 0x3f80);  // It is in bfloat16.
    std::array<float, 1> scale = {2};

    bool operator==(const Weights&) const = default;
  };

  static constexpr const char* kOddName = "../scale \"ü\"";

  // Two workers, to this many rounds. Returns rank 0's weights.
  Weights Run(const Daemons& daemons, uint64_t rounds) {
    std::array<Weights, 2> weights;
    options.deterministic = true;
    errors = Errors(RunRanks(daemons, 2, options, [&](Worker& worker) {
      Status status(Status::Code::kRewound, "");
      while (status.code() == Status::Code::kRewound)
        status = Train(worker, weights[worker.rank()], rounds);
      return status;
    }));
    if (weights[0] != weights[1]) errors += "the ranks' weights differ";
    return weights[0];
  }

  Options options;
  // At rank 0, between its calls and the round's end.
  std::function<void(Worker&)> in_round = [](Worker&) {};
  std::function<Status(Worker&)> after_round = [](Worker&) { return Status(); };
  // After so many rounds, rank 1 waits for `after_round`. Elsewhere it begins the next round, and
  // since a grant stands over close rounds, any number may pass before the job can regroup.
  std::set<uint64_t> pauses;
  std::vector<uint64_t> starts;  // The round after each Declare.
  std::string errors;

 private:
  Status Train(Worker& worker, Weights& weights, uint64_t rounds) {
    RETURN_UNLESS_OK(
        worker.Declare({{"layer.weight", {200, 170}, weights.matrix},
                        {"layer.bias", {7}, weights.bias, DataType::kBFloat16},
                        {kOddName, {}, weights.scale, DataType::kFloat32, 1},
                        {"empty", {0, 3}}},
                       {AdamW{.learning_rate = 0.01}, Sgd{.learning_rate = 0.1, .momentum = 0.9}}));
    if (worker.rank() == 0) starts.push_back(worker.round());
    while (worker.round() < rounds) {
      const uint64_t salt = 3 * worker.round() + worker.rank();
      Weights gradient = weights;
      for (size_t i = 0; i < gradient.matrix.size(); ++i)
        gradient.matrix[i] += static_cast<float>((i + salt) % 11) - 5;
      for (size_t i = 0; i < gradient.bias.size(); ++i)
        gradient.bias[i] ^= ((i + salt) % 3 == 0 ? 0x8000 : 0x10);
      worker.Push("layer.weight", gradient.matrix);
      worker.Pull("layer.weight", weights.matrix);
      if (worker.rank() == 0) in_round(worker);
      worker.Push("layer.bias", gradient.bias);
      worker.Pull("layer.bias", weights.bias);
      worker.Push(kOddName, gradient.scale);
      worker.Pull(kOddName, weights.scale);
      RETURN_UNLESS_OK(worker.EndRound().Wait());
      if (worker.rank() == 0) RETURN_UNLESS_OK(after_round(worker));
      if (pauses.contains(worker.round())) RETURN_UNLESS_OK(worker.Barrier().Wait());
    }
    return {};
  }
};

}  // namespace banyan::testing
