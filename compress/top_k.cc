#include "compress/top_k.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "kernels/search.h"

namespace banyan::compress {
namespace {

constexpr size_t kSamples = 1024;
constexpr float kMin = std::numeric_limits<float>::min();

// Reorders the magnitudes. The largest has rank 0.
float AtRank(std::span<float> magnitudes, size_t rank) {
  std::ranges::nth_element(magnitudes, magnitudes.begin() + static_cast<ptrdiff_t>(rank),
                           std::greater());
  return magnitudes[rank];
}

}  // namespace

float TopK::SampleThreshold(std::span<const float> values, size_t k) {
  const double expected = static_cast<double>(kSamples * k) / static_cast<double>(values.size());
  // A margin of three standard deviations makes a second scan rare.
  const auto rank = static_cast<size_t>(expected + 3 * std::sqrt(expected) + 1);
  if (values.size() < 2 * kSamples || rank >= kSamples) return kMin;
  magnitudes_.resize(kSamples);
  // Steps of the golden ratio line up with no row length.
  uint32_t place = 0;
  for (float& magnitude : magnitudes_) {
    magnitude = std::abs(values[(place += 0x9e3779b9U) * values.size() >> 32]);
  }
  return std::max(kMin, AtRank(magnitudes_, rank));
}

std::span<const uint32_t> TopK::Select(std::span<const float> values, size_t k) {
  if (k == 0) return {};
  if (indices_.size() < values.size() + kernels::kIndexSlack)
    indices_.resize(values.size() + kernels::kIndexSlack);
  const float threshold = SampleThreshold(values, k);
  size_t found = kernels::FindAtLeast(values.data(), values.size(), threshold, indices_.data());
  if (found < k && threshold > kMin) {
    found = kernels::FindAtLeast(values.data(), values.size(), kMin, indices_.data());
  }
  const std::span<uint32_t> candidates = std::span(indices_).first(found);
  if (found <= k) return candidates;

  magnitudes_.resize(found);
  std::ranges::transform(candidates, magnitudes_.begin(),
                         [&](uint32_t index) { return std::abs(values[index]); });
  const float last = AtRank(magnitudes_, k - 1);
  size_t ties = std::ranges::count(std::span(magnitudes_).first(k), last);
  size_t kept = 0;
  for (const uint32_t index : candidates) {
    const float magnitude = std::abs(values[index]);
    const bool tie = magnitude == last && ties > 0;
    ties -= tie ? 1 : 0;
    candidates[kept] = index;
    kept += magnitude > last || tie ? 1 : 0;
  }
  return candidates.first(kept);
}

}  // namespace banyan::compress
