#include "tests/sim/faults/oracle.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "worker/workloads/random.h"

namespace banyan::sim {

namespace {

constexpr float kMomentum = 0.5;
constexpr std::array<std::string_view, kRoles> kNames = {"common", "stepped", "reduced", "stored"};

}  // namespace

Oracle::Oracle(uint64_t seed, uint32_t workers, uint32_t largest_tensor, bool lossy)
    : seed_(seed), workers_(workers), lossy_(lossy) {
  model_.optimizers = {{.learning_rate = 1}, {.learning_rate = 1, .momentum = kMomentum}};
  const bool lanes = RandomBits(seed, kRoles) % 3 == 0;
  for (uint32_t role = 0; role < kRoles; ++role) {
    const uint64_t bits = RandomBits(seed, role);
    model_.tensors.push_back({.name = std::string(kNames[role]),
                              .shape = {static_cast<int64_t>(1 + bits % largest_tensor)},
                              .group = role == kCommon ? 1U : 0U,
                              .has_initial_value = role == kCommon,
                              .priority = lanes ? static_cast<uint32_t>(bits >> 63) : 0});
  }
  common_ = {Initial()};
  momentum_.resize(common_[0].size());
}

// Of size 1 to 2, with one sign in a round. One that is lost or doubled moves a mean by 1 / workers
// or more.
std::vector<float> Oracle::Input(TensorRole role, uint64_t round, Rank rank,
                                 TensorRole size_of) const {
  const bool own = role == kStepped || role == kReduced;
  const uint64_t stream = RandomBits(RandomBits(RandomBits(seed_, round), role), own ? rank : 0);
  std::vector<float> values(model_.tensors[size_of].elements());
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = (round % 2 == 0 ? 1.0F : -1.0F) *
                    (1 + static_cast<float>(RandomBits(stream, index) % 1024) / 1024);
  }
  return values;
}

const std::vector<float>& Oracle::Common(uint64_t rounds) {
  while (common_.size() <= rounds) {
    const std::vector<float> gradient = Input(kCommon, common_.size() - 1, 0);
    std::vector<float> next = common_.back();
    for (size_t index = 0; index < next.size(); ++index)
      next[index] -= momentum_[index] = kMomentum * momentum_[index] + gradient[index];
    common_.push_back(std::move(next));
  }
  return common_[rounds];
}

Oracle::Choices Oracle::Means(TensorRole role, uint64_t round, const Turnout& turnout) const {
  Choices means;
  for (uint32_t set = 1; set < 1U << workers_; ++set) {
    IndexSet ranks;
    for (Rank rank = 0; rank < workers_; ++rank) {
      if ((set >> rank & 1) != 0) ranks.Add(IndexSet::Of(rank));
    }
    if (!ranks.Includes(turnout.throughout) ||
        !turnout.partly.Includes(ranks.Without(turnout.throughout)))
      continue;
    std::vector<float>& mean = means.emplace_back(model_.tensors[role].elements());
    for (Rank rank = 0; rank < workers_; ++rank) {
      if (!ranks.Contains(rank)) continue;
      std::ranges::transform(mean, Input(role, round, rank), mean.begin(),
                             [count = static_cast<float>(ranks.size())](float sum, float own) {
                               return sum + own / count;
                             });
    }
  }
  return means;
}

std::string Oracle::Compare(TensorRole role, std::span<const float> got,
                            const Choices& choices) const {
  for (size_t index = 0; index < got.size(); ++index) {
    const auto fits = [&](const std::vector<float>& choice) {
      return std::abs(got[index] - choice[index]) < 1e-4F;
    };
    if (lossy_ ? std::isfinite(got[index]) : std::ranges::any_of(choices, fits)) continue;
    return absl::StrCat("wrong value: ", kNames[role], "[", index, "] is ", got[index], " and not ",
                        choices[0][index]);
  }
  return "";
}

// Where all workers were lost in mid-round, some chunks have had that round's step.
std::string Oracle::CheckDeclared(uint64_t round, std::span<const float> common) {
  Common(round + 1);
  return Compare(kCommon, common, {Common(round), Common(round + 1)});
}

std::string Oracle::CheckSaved(uint64_t rounds, std::span<const float> common) {
  return Compare(kCommon, common, {Common(rounds)});
}

std::string Oracle::CheckRound(const Witness& witness, const Turnout& turnout, const Values& before,
                               const Values& after) {
  const uint64_t round = witness.round;
  if (!turnout.throughout.Contains(witness.rank)) return "it was not counted";
  if (results_.try_emplace({witness.lineage, round}, after).first->second != after)
    return "it has other bits than another rank";
  Choices stepped = Means(kStepped, round, turnout);
  for (std::vector<float>& mean : stepped)
    std::ranges::transform(before[kStepped], mean, mean.begin(), std::minus());
  if (witness.first) stepped.push_back(before[kStepped]);
  Choices stored = {Input(kStored, round, 0)};
  if (!turnout.throughout.Contains(StorerIn(round))) stored.push_back(before[kStored]);
  return Compare(kCommon, after[kCommon], {Common(round + 1)}) +
         Compare(kStepped, after[kStepped], stepped) +
         Compare(kReduced, after[kReduced], Means(kReduced, round, turnout)) +
         Compare(kStored, after[kStored], stored);
}

}  // namespace banyan::sim
