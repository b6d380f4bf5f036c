// BenchData makes the benchmark's tensors. Rank r's is a_r * x + b_r * y, where x and y are runs of
// random values that differ in every round, and a_r and b_r in every rank and round. So no two
// tensors are alike, a lost or doubled contribution shows in the mean, and checking the mean does
// not cost more with more workers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/element_type.h"

namespace banyan::cli {

// A default BenchData is all zeros.
class BenchData {
 public:
  static constexpr size_t kBatchSize = 2048;

  static BenchData OfRank(uint64_t round, int rank);
  static BenchData MeanOfRanks(uint64_t round, std::span<const int> ranks);
  // Returns a * x + b * y, with the same x and y every time.
  static BenchData Mix(float a, float b);

  void Fill(kernels::ElementType type, std::span<std::byte> values) const;

  // Returns whether every element of `values` is that of one of `choices`, bit for bit. Keeps in
  // `choices` only those that it needed.
  static bool Equals(std::vector<BenchData>& choices, kernels::ElementType type,
                     std::span<const std::byte> values);
  // Returns whether every element of `values` is base + scale * one of `choices`, within so many
  // `roundings`. An empty `base` is zeros.
  static bool Approximates(std::span<const BenchData> choices, kernels::ElementType type,
                           std::span<const std::byte> values, std::span<const std::byte> base,
                           float scale, float roundings = 1);

 private:
  using Batch = std::array<float, kBatchSize>;

  // `first` is a multiple of a batch's size.
  void Generate(uint64_t first, Batch& values) const;

  uint64_t seed_ = 0;
  float a_ = 0;
  float b_ = 0;
};

}  // namespace banyan::cli
