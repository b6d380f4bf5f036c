#include "worker/workloads/bench_data.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/sum.h"
#include "worker/workloads/random.h"

namespace banyan {
namespace {

using Batch = std::array<float, 2048>;

// Calls `body(first, count)` on runs of elements that fit a Batch, until it returns false.
template <typename Body>
bool AllBatches(size_t elements, const Body& body) {
  for (size_t first = 0; first < elements; first += Batch().size()) {
    if (!body(first, std::min(Batch().size(), elements - first))) return false;
  }
  return true;
}

// Every node that sums rounds once more.
float Tolerance(ElementType type) {
  return type == ElementType::kFloat32 ? 1e-5F : type == ElementType::kFloat16 ? 3e-3F : 2.4e-2F;
}

}  // namespace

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

void BenchData::Generate(uint64_t first, std::span<float> values) const {
  for (float& value : values) {
    const uint64_t bits = RandomBits(seed_, first++);
    value = a_ * SignedUnit(bits) + b_ * SignedUnit(bits >> 32);
  }
}

void BenchData::Fill(ElementType type, std::span<std::byte> values) const {
  Batch batch;
  AllBatches(values.size() / ElementSize(type), [&](size_t first, size_t count) {
    Generate(first, std::span(batch).first(count));
    Narrow(batch.data(), type, &values[first * ElementSize(type)], count);
    return true;
  });
}

bool BenchData::Equals(ElementType type, std::span<const std::byte> values) const {
  const size_t size = ElementSize(type);
  Batch batch;
  Batch narrowed;
  return AllBatches(values.size() / size, [&](size_t first, size_t count) {
    Generate(first, std::span(batch).first(count));
    Narrow(batch.data(), type, narrowed.data(), count);
    return std::memcmp(&values[first * size], narrowed.data(), count * size) == 0;  // NOLINT: bits.
  });
}

bool BenchData::Approximates(ElementType type, std::span<const std::byte> values,
                             std::span<const std::byte> base, float scale) const {
  const size_t size = ElementSize(type);
  const float tolerance = Tolerance(type);
  Batch own;
  Batch got;
  Batch before{};
  return AllBatches(values.size() / size, [&](size_t first, size_t count) {
    Generate(first, std::span(own).first(count));
    Widen(type, {&values[first * size], 1}, got.data(), count);
    if (!base.empty()) Widen(type, {&base[first * size], 1}, before.data(), count);
    bool close = true;
    for (size_t index = 0; index < count; ++index) {
      const float expected = before[index] + scale * own[index];
      // Written so that a NaN fails.
      close &= std::abs(got[index] - expected) <= tolerance * (1 + std::abs(expected));
    }
    return close;
  });
}

}  // namespace banyan
