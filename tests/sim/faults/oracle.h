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
#include "tests/sim/faults/shape.h"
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
  // Under lossy compression, only the copies are compared. Where rounds may skip workers, a round
  // may get the inputs of another, so those are the same in all.
  Oracle(uint64_t seed, const Shape& shape);

  const Shape& shape() const { return shape_; }
  float SamplesOf(Rank rank) const { return shape_.weighted ? static_cast<float>(1 + rank) : 1; }
  // All push the same rows, as for kCommon. Some keys come twice.
  std::vector<uint64_t> Keys(uint64_t round) const;
  std::vector<float> RowGradients(uint64_t round) const;
  // In relaxed rounds nobody knows what pushed rows hold, so workers read a table that is not.
  uint32_t TableToRead() const { return shape_.relaxed() ? 1 : 0; }
  // For the keys of this round, before it.
  std::string CheckRows(uint64_t round, bool first, std::span<const float> rows);

  const model::Model& model() const { return model_; }
  Rank StorerIn(uint64_t round) const { return round % workers_; }
  std::vector<float> Initial() const { return Input(kStored, UINT64_MAX, 0, kCommon); }
  std::vector<float> Input(TensorRole role, uint64_t round, Rank rank) const {
    return Input(role, round, rank, role);
  }

  struct Witness {
    Rank rank;
    uint64_t round;    // The caller's.
    uint64_t version;  // This is the version of the results.
    // Differs between tries at a round that no worker has seen both of.
    uint64_t lineage;
    bool first;  // It is the first since the worker declared.
  };

  // These return what is wrong, or nothing.
  std::string CheckDeclared(uint64_t round, std::span<const float> common);
  std::string CheckRound(const Witness& witness, const worker::RoundAttendance& attendance,
                         const Values& before, const Values& after);
  std::string CheckSaved(uint64_t rounds, std::span<const float> common);

 private:
  using Choices = std::vector<std::vector<float>>;

  std::vector<float> Input(TensorRole role, uint64_t round, Rank rank, TensorRole size_of) const;
  const std::vector<float>& Common(uint64_t rounds);
  Choices Means(TensorRole role, uint64_t round, const worker::RoundAttendance& reported) const;
  std::string Compare(TensorRole role, std::span<const float> got, const Choices& choices) const;

  std::string CheckSteady(bool stepped, uint64_t max_steps, std::span<const float> common) const;
  std::string CheckRelaxed(const Witness& witness, const worker::RoundAttendance& attendance,
                           const Values& after);
  std::vector<float> Rows(uint64_t rounds, uint64_t key) const;

  const uint64_t seed_;
  const Shape shape_;
  const bool skips_;
  const uint32_t workers_;
  const bool lossy_;
  model::Model model_;
  std::map<uint64_t, std::vector<float>> first_seen_;  // Rows, by key.
  Choices common_;                                     // It is keyed by rounds.
  std::vector<float> momentum_;
  std::map<std::pair<uint64_t, uint64_t>, Values> results_;  // It is keyed by lineage and round.
};

}  // namespace banyan::sim
