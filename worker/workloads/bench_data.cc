#include "worker/workloads/bench_data.h"

#include <cmath>

#include "worker/workloads/random.h"

namespace banyan {

BenchData BenchData::OfRank(uint64_t round, int rank) {
  BenchData data;
  data.seed_ = RandomBits(1, round);
  const uint64_t bits = RandomBits(RandomBits(2, round), rank);
  data.a_ = 1 + SignedUnit(bits) / 2;
  data.b_ = SignedUnit(bits >> 32);
  return data;
}

BenchData BenchData::MeanOfRanks(uint64_t round, int workers) {
  double a = 0;
  double b = 0;
  BenchData data;
  for (int rank = 0; rank < workers; ++rank) {
    data = OfRank(round, rank);
    a += data.a_;
    b += data.b_;
  }
  data.a_ = static_cast<float>(a / workers);
  data.b_ = static_cast<float>(b / workers);
  return data;
}

float BenchData::At(uint64_t index) const {
  const uint64_t bits = RandomBits(seed_, index);
  return a_ * SignedUnit(bits) + b_ * SignedUnit(bits >> 32);
}

void BenchData::Fill(std::span<float> values) const {
  for (size_t index = 0; index < values.size(); ++index) values[index] = At(index);
}

bool BenchData::Equals(std::span<const float> values) const {
  for (size_t index = 0; index < values.size(); ++index) {
    if (values[index] != At(index)) return false;
  }
  return true;
}

bool BenchData::Approximates(std::span<const float> values, std::span<const float> base,
                             float scale) const {
  constexpr float kTolerance = 1e-5F;
  for (size_t index = 0; index < values.size(); ++index) {
    const float expected = (base.empty() ? 0 : base[index]) + scale * At(index);
    // Written so that a NaN fails.
    if (!(std::abs(values[index] - expected) <= kTolerance * (1 + std::abs(expected))))
      return false;
  }
  return true;
}

}  // namespace banyan
