#include "cli/workloads/bench_data.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <cstring>

#include "base/random.h"
#include "kernels/sum.h"

namespace banyan::cli {
namespace {

constexpr size_t kBatchSize = BenchData::kBatchSize;

// Each batch takes its x and y from two random places in these values. That costs far less than a
// generator's call for each element, which would take more processor time than the round itself.
constexpr size_t kPlaces = 8192;
const std::array<float, kPlaces + kBatchSize>& RandomValues() {
  static const auto kValues = [] {
    std::array<float, kPlaces + kBatchSize> values{};
    for (size_t index = 0; index < values.size(); ++index)
      values[index] = SignedUnit(RandomBits(3, index));
    return values;
  }();
  return kValues;
}

// Calls `body(first, count)` on runs of elements that fit a Batch, until it returns false.
template <typename Body>
bool AllBatches(size_t elements, const Body& body) {
  for (size_t first = 0; first < elements; first += kBatchSize) {
    if (!body(first, std::min(kBatchSize, elements - first))) return false;
  }
  return true;
}

// Every node that sums rounds once more.
float Tolerance(kernels::ElementType type) {
  return type == kernels::ElementType::kFloat32   ? 1e-5F
         : type == kernels::ElementType::kFloat16 ? 3e-3F
                                                  : 2.4e-2F;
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

BenchData BenchData::MeanOfRanks(uint64_t round, std::span<const int> ranks) {
  double a = 0;
  double b = 0;
  BenchData data;
  for (const int rank : ranks) {
    data = OfRank(round, rank);
    a += data.a_;
    b += data.b_;
  }
  data.a_ = static_cast<float>(a / static_cast<double>(ranks.size()));
  data.b_ = static_cast<float>(b / static_cast<double>(ranks.size()));
  return data;
}

BenchData BenchData::Mix(float a, float b) {
  BenchData data;
  data.a_ = a;
  data.b_ = b;
  return data;
}

void BenchData::Generate(uint64_t first, Batch& values) const {
  if (a_ == 0 && b_ == 0) return values.fill(0);
  const uint64_t bits = RandomBits(seed_, first);
  const float* const x = &RandomValues()[bits % kPlaces];
  const float* const y = &RandomValues()[(bits >> 32) % kPlaces];
  Batch mixed;  // The compiler knows that this overlaps nothing, and so uses vectors.
  for (size_t index = 0; index < kBatchSize; ++index) mixed[index] = a_ * x[index] + b_ * y[index];
  values = mixed;
}

void BenchData::Fill(kernels::ElementType type, std::span<std::byte> values) const {
  Batch batch;
  AllBatches(values.size() / kernels::ElementSize(type), [&](size_t first, size_t count) {
    Generate(first, batch);
    kernels::Narrow(batch.data(), type, &values[first * kernels::ElementSize(type)], count);
    return true;
  });
}

bool BenchData::Equals(std::vector<BenchData>& choices, kernels::ElementType type,
                       std::span<const std::byte> values) {
  const size_t size = kernels::ElementSize(type);
  Batch batch;
  std::array<std::byte, sizeof batch> own{};
  std::vector<bool> needed(choices.size());
  const bool equal = AllBatches(values.size() / size, [&](size_t first, size_t count) {
    std::bitset<kBatchSize> found;
    for (size_t choice = 0; choice < choices.size() && found.count() < count; ++choice) {
      choices[choice].Generate(first, batch);
      kernels::Narrow(batch.data(), type, own.data(), count);
      if (std::memcmp(&values[first * size], own.data(), count * size) == 0) {
        needed[choice] = true;
        return true;
      }
      for (size_t index = 0; index < count; ++index) {
        if (std::memcmp(&values[(first + index) * size], &own[index * size], size) == 0)
          needed[choice] = found[index] = true;
      }
    }
    return found.count() == count;
  });
  std::vector<BenchData> kept;
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    if (needed[choice]) kept.push_back(choices[choice]);
  }
  choices = std::move(kept);
  return equal;
}

bool BenchData::Approximates(std::span<const BenchData> choices, kernels::ElementType type,
                             std::span<const std::byte> values, std::span<const std::byte> base,
                             float scale, float roundings) {
  const size_t size = kernels::ElementSize(type);
  const float tolerance = Tolerance(type) * roundings;
  Batch own;
  Batch got{};
  Batch before{};
  return AllBatches(values.size() / size, [&](size_t first, size_t count) {
    kernels::Widen(type, {&values[first * size], 1}, got.data(), count);
    if (!base.empty()) kernels::Widen(type, {&base[first * size], 1}, before.data(), count);
    std::array<uint8_t, kBatchSize> close{};
    for (const BenchData& choice : choices) {
      choice.Generate(first, own);
      for (size_t index = 0; index < kBatchSize; ++index) {
        const float expected = before[index] + scale * own[index];
        // The comparison is written so that a NaN fails.
        close[index] |= std::abs(got[index] - expected) <= tolerance * (1 + std::abs(expected));
      }
    }
    return std::memchr(close.data(), 0, count) == nullptr;
  });
}

}  // namespace banyan::cli
