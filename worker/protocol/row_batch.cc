#include "worker/protocol/row_batch.h"

#include <cstring>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/sum.h"

namespace banyan::worker {

DistinctKeys::DistinctKeys(std::span<const uint64_t> given) {
  absl::flat_hash_map<uint64_t, uint32_t> seen(given.size());
  numbers.reserve(given.size());
  for (const uint64_t key : given) {
    const auto [entry, added] = seen.try_emplace(key, keys.size());
    if (added) {
      keys.push_back(key);
      firsts.push_back(numbers.size());
    }
    numbers.push_back(entry->second);
  }
}

RowBatch::RowBatch(std::span<const uint64_t> given, const float* gradients, size_t width) {
  DistinctKeys distinct(given);
  keys = std::move(distinct.keys);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  sums = std::make_unique_for_overwrite<float[]>(keys.size() * width);
  for (size_t index = 0; index < given.size(); ++index, gradients += width) {
    const uint32_t number = distinct.numbers[index];
    float* sum = &sums[number * width];
    if (distinct.firsts[number] == index) {
      std::memcpy(sum, gradients, width * sizeof(float));
    } else {
      kernels::AddScaled(kernels::ElementType::kFloat32, {gradients, 1}, sum, width);
    }
  }
}

}  // namespace banyan::worker
