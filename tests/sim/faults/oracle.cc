#include "tests/sim/faults/oracle.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/random.h"

namespace banyan::sim {

namespace {

constexpr float kMomentum = 0.5;
constexpr size_t kWidth = 3;
constexpr float kRateDecay = 0.1;
constexpr std::array<std::string_view, kRoles> kNames = {"common", "stepped", "reduced", "stored"};

}  // namespace

Oracle::Oracle(uint64_t seed, const Shape& shape)
    : seed_(seed),
      shape_(shape),
      skips_(shape.options.may_skip_workers()),
      workers_(shape.options.workers()),
      lossy_(shape.compresses() && shape.options.compression() != "lossless") {
  const uint32_t largest_tensor = shape.compresses() ? 1600 : 250;
  model_.optimizers = {{.learning_rate = 1},
                       {.learning_rate = 1, .momentum = skips_ ? 0 : kMomentum}};
  if (shape.tables) {
    model_.optimizers.push_back({.kind = kernels::OptimizerSettings::Kind::kAdagrad,
                                 .learning_rate = 1,
                                 .rate_decay = kRateDecay});
    model_.tables = {{.name = "rows", .width = kWidth, .group = 2},
                     {.name = "untouched", .width = kWidth, .group = 2, .scale = 1}};
  }
  model_.state_access = shape.reads_state;
  const bool lanes = RandomBits(seed, kRoles) % 3 == 0;
  for (uint32_t role = 0; role < kRoles; ++role) {
    const uint64_t bits = RandomBits(seed, role);
    model_.tensors.push_back(
        {.name = std::string(kNames[role]),
         .shape = {static_cast<int64_t>(1 + bits % largest_tensor)},
         .group = role == kCommon ? 1U : 0U,
         .has_initial_value = role == kCommon || (shape.merges && role == kStepped),
         .priority = lanes ? static_cast<uint32_t>(bits >> 63) : 0});
  }
  common_ = {Initial()};
  momentum_.resize(common_[0].size());
}

// Inputs have a size of 1 to 2, and one sign in a round. One that is lost or doubled moves a mean
// by 1 / workers or more.
std::vector<float> Oracle::Input(TensorRole role, uint64_t round, Rank rank,
                                 TensorRole size_of) const {
  if (skips_ && role != kStored) round = 0;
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

// A job that has not asked for fewer workers gets means of all, whatever the library says of them.
Oracle::Choices Oracle::Means(TensorRole role, uint64_t round,
                              const worker::RoundAttendance& reported) const {
  const worker::RoundAttendance attendance =
      shape_.elastic() || skips_ ? reported
                                 : worker::RoundAttendance{net::IndexSet::Range(0, workers_)};
  Choices means;
  for (uint32_t set = 1; set < 1U << workers_; ++set) {
    net::IndexSet ranks;
    for (Rank rank = 0; rank < workers_; ++rank) {
      if ((set >> rank & 1) != 0) ranks.Add(rank);
    }
    if (!ranks.Includes(attendance.throughout) ||
        !attendance.partly.Includes(ranks.Without(attendance.throughout)))
      continue;
    std::vector<float>& mean = means.emplace_back(model_.tensors[role].elements());
    float total = 0;
    for (Rank rank = 0; rank < workers_; ++rank)
      total += ranks.Contains(rank) ? SamplesOf(rank) : 0;
    for (Rank rank = 0; rank < workers_; ++rank) {
      if (!ranks.Contains(rank)) continue;
      std::ranges::transform(
          mean, Input(role, round, rank), mean.begin(),
          [share = SamplesOf(rank) / total](float sum, float own) { return sum + own * share; });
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
  if (skips_) return "";
  Common(round + 1);
  return Compare(kCommon, common, {Common(round), Common(round + 1)});
}

std::string Oracle::CheckSaved(uint64_t rounds, std::span<const float> common) {
  return Compare(kCommon, common, {Common(rounds)});
}

std::string Oracle::CheckRound(const Witness& witness, const worker::RoundAttendance& attendance,
                               const Values& before, const Values& after) {
  const uint64_t round = witness.round;
  if (shape_.relaxed()) return CheckRelaxed(witness, attendance, after);
  if (witness.version != round + 1) return "it has another round's results";
  if (!attendance.throughout.Contains(witness.rank)) return "it was not counted";
  if (results_.try_emplace({witness.lineage, round}, after).first->second != after)
    return "it has other bits than another rank";
  Choices stepped = Means(kStepped, round, attendance);
  for (std::vector<float>& mean : stepped)
    std::ranges::transform(before[kStepped], mean, mean.begin(), std::minus());
  if (witness.first) stepped.push_back(before[kStepped]);
  Choices stored = {Input(kStored, round, 0)};
  if (!attendance.throughout.Contains(StorerIn(round))) stored.push_back(before[kStored]);
  return Compare(kCommon, after[kCommon], {Common(round + 1)}) +
         Compare(kStepped, after[kStepped], stepped) +
         Compare(kReduced, after[kReduced], Means(kReduced, round, attendance)) +
         Compare(kStored, after[kStored], stored);
}

// Every step moves kCommon by its one gradient. Under asynchrony that is scaled. A round makes none
// where all that it counts are lost.
std::string Oracle::CheckSteady(bool stepped, uint64_t max_steps,
                                std::span<const float> common) const {
  const std::vector<float> gradient = Input(kCommon, 0, 0);
  const bool scaled = shape_.options.asynchronous();
  for (size_t index = 0; index < common.size(); ++index) {
    const float steps = (common_[0][index] - common[index]) / gradient[index];
    if (lossy_ ? std::isfinite(steps)
               : (steps > 0 || (steps == 0 && !stepped)) &&
                     steps < static_cast<float>(max_steps) + 1.01F &&
                     (scaled || std::abs(steps - std::round(steps)) < 0.01F)) {
      continue;
    }
    return absl::StrCat("wrong value: common[", index, "] has had ", steps, " steps");
  }
  return "";
}

// The results are those of the round before `version`.
std::string Oracle::CheckRelaxed(const Witness& witness, const worker::RoundAttendance& attendance,
                                 const Values& after) {
  const uint64_t round = witness.version - 1;
  if (!skips_ && witness.version + shape_.options.staleness() <= witness.round)
    return "its results are too stale";
  std::string problem =
      skips_ ? CheckSteady(!attendance.throughout.empty(), witness.version, after[kCommon])
             : Compare(kCommon, after[kCommon], {Common(round + 1)});
  if (attendance.throughout.empty()) return problem;
  const Values& first = results_.try_emplace({witness.lineage, round}, after).first->second;
  if (first[kCommon] != after[kCommon] || first[kStepped] != after[kStepped])
    return "it has other bits than another rank";
  if (shape_.options.asynchronous()) return problem;
  if (!shape_.steps_only)
    problem += Compare(kReduced, after[kReduced], Means(kReduced, round, attendance));
  const auto before = results_.find({witness.lineage, round - 1});
  if (before == results_.end()) return problem;
  Choices stepped = Means(kStepped, round, attendance);
  for (std::vector<float>& mean : stepped)
    std::ranges::transform(before->second[kStepped], mean, mean.begin(), std::minus());
  return problem + Compare(kStepped, after[kStepped], stepped);
}

std::vector<uint64_t> Oracle::Keys(uint64_t round) const {
  std::vector<uint64_t> keys(RandomBits(seed_, round) % 40);
  for (size_t index = 0; index < keys.size(); ++index) keys[index] = RandomBits(round, index) % 50;
  return keys;
}

std::vector<float> Oracle::RowGradients(uint64_t round) const {
  std::vector<float> gradients(Keys(round).size() * kWidth);
  for (size_t index = 0; index < gradients.size(); ++index)
    gradients[index] = 1.5F + SignedUnit(RandomBits(~round, index)) / 2;
  return gradients;
}

std::vector<float> Oracle::Rows(uint64_t rounds, uint64_t key) const {
  std::vector<float> row(kWidth);
  std::array<float, kWidth> squares{};
  for (uint64_t round = 0; round < rounds; ++round) {
    const std::vector<uint64_t> keys = Keys(round);
    if (std::ranges::count(keys, key) == 0) continue;
    const std::vector<float> gradients = RowGradients(round);
    for (size_t column = 0; column < kWidth; ++column) {
      float sum = 0;
      for (size_t index = 0; index < keys.size(); ++index)
        sum += keys[index] == key ? gradients[index * kWidth + column] : 0;
      squares[column] += sum * sum;
      row[column] -=
          sum / std::sqrt(squares[column]) / (1 + static_cast<float>(round) * kRateDecay);
    }
  }
  return row;
}

std::string Oracle::CheckRows(uint64_t round, bool first, std::span<const float> rows) {
  for (const uint64_t key : Keys(round)) {
    const std::vector<float>& seen =
        first_seen_.try_emplace(key, rows.begin(), rows.begin() + kWidth).first->second;
    const auto fits = [&](uint64_t rounds) {
      return std::ranges::equal(rows.first(kWidth), shape_.relaxed() ? seen : Rows(rounds, key),
                                [](float got, float due) { return std::abs(got - due) < 1e-4F; });
    };
    if (!fits(round) && !(first && fits(round + 1))) return absl::StrCat("wrong value: row ", key);
    rows = rows.subspan(kWidth);
  }
  return "";
}

}  // namespace banyan::sim
