// DistinctKeys has a caller's keys for one table, each only once. The caller's thread makes it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace banyan::worker {

struct DistinctKeys {
  explicit DistinctKeys(std::span<const uint64_t> given);

  std::vector<uint64_t> keys;    // The keys are in the order in which they first appear.
  std::vector<uint32_t> firsts;  // Each distinct key first appears at this place.
  // Each key that was given has the number of its distinct key here.
  std::vector<uint32_t> numbers;
};

// A batch has the distinct keys, with the sum of each key's gradients.
struct RowBatch {
  RowBatch(std::span<const uint64_t> given, const float* gradients, size_t width);

  std::vector<uint64_t> keys;
  std::unique_ptr<float[]> sums;  // NOLINT(modernize-avoid-c-arrays): it need not be zeroed.
};

}  // namespace banyan::worker
