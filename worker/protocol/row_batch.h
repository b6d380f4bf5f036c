// A caller's keys for one table, with each only once. It is made on the caller's thread.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace banyan {

struct DistinctKeys {
  explicit DistinctKeys(std::span<const uint64_t> given);

  std::vector<uint64_t> keys;     // In the order in which they first appear.
  std::vector<uint32_t> firsts;   // For each of them, where that is.
  std::vector<uint32_t> numbers;  // For each that was given, which of them it is.
};

// With the sum of each key's gradients.
struct RowBatch {
  RowBatch(std::span<const uint64_t> given, const float* gradients, size_t width);

  std::vector<uint64_t> keys;
  std::unique_ptr<float[]> sums;  // NOLINT(modernize-avoid-c-arrays): it need not be zeroed.
};

}  // namespace banyan
