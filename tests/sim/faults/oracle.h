// What a job under faults must compute, and the checks on all that its workers receive. Each tensor
// shows one kind of mistake.
#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "model/model.h"
#include "worker/protocol/round_queue.h"

namespace banyan::sim {

enum TensorRole : uint32_t {
  // All push the same gradient, with momentum. So its value after any round is known, whoever took
  // part and whatever was restored, and a wrong divisor, step or optimizer state shows.
  kCommon,
  kStepped,  // Each rank pushes its own gradient.
  kReduced,  // Each rank all-reduces its own values.
  kStored,   // One rank stores or broadcasts it, and they take turns.
  kRoles,
};

using Values = std::array<std::vector<float>, kRoles>;

class Oracle {
 public:
  // Under `lossy` compression, only the copies are compared.
  Oracle(uint64_t seed, uint32_t workers, uint32_t largest_tensor, bool lossy);

  const Model& model() const { return model_; }
  Rank StorerIn(uint64_t round) const { return round % workers_; }
  std::vector<float> Initial() const { return Input(kStored, UINT64_MAX, 0, kCommon); }
  std::vector<float> Input(TensorRole role, uint64_t round, Rank rank) const {
    return Input(role, round, rank, role);
  }

  struct Witness {
    Rank rank;
    uint64_t round;
    // Differs between tries at a round that no worker has seen both of.
    uint64_t lineage;
    bool first;  // Since it declared.
  };

  // These return what is wrong, or nothing.
  std::string CheckDeclared(uint64_t round, std::span<const float> common);
  std::string CheckRound(const Witness& witness, const Turnout& turnout, const Values& before,
                         const Values& after);
  std::string CheckSaved(uint64_t rounds, std::span<const float> common);

 private:
  using Choices = std::vector<std::vector<float>>;

  std::vector<float> Input(TensorRole role, uint64_t round, Rank rank, TensorRole size_of) const;
  const std::vector<float>& Common(uint64_t rounds);
  Choices Means(TensorRole role, uint64_t round, const Turnout& turnout) const;
  std::string Compare(TensorRole role, std::span<const float> got, const Choices& choices) const;

  const uint64_t seed_;
  const uint32_t workers_;
  const bool lossy_;
  Model model_;
  Choices common_;  // By rounds.
  std::vector<float> momentum_;
  std::map<std::pair<uint64_t, uint64_t>, Values> results_;  // By lineage and round.
};

}  // namespace banyan::sim
