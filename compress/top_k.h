// TopK finds the elements of largest magnitude without sorting: a sample gives a threshold that a
// few more than k pass, one scan finds those, and only they are ranked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace banyan::compress {

class TopK {
 public:
  // Returns the rising indices of the `k` largest `values`, all finite, until the next call. Among
  // equals the first win. Zeros and subnormal values are never chosen, so there may be fewer.
  std::span<const uint32_t> Select(std::span<const float> values, size_t k);

 private:
  float SampleThreshold(std::span<const float> values, size_t k);

  std::vector<uint32_t> indices_;
  std::vector<float> magnitudes_;
};

}  // namespace banyan::compress
