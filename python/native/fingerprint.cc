#include "python/native/fingerprint.h"

#include <algorithm>
#include <cstring>

namespace banyan::python {
namespace {

// With wide vectors, this loop keeps up with the memory's bandwidth.
__attribute__((target_clones("arch=x86-64-v4", "avx2", "default"))) uint64_t
SumOfProducts(const char* words, const int32_t* factors, size_t count) {
  uint64_t sum = 0;
  for (size_t index = 0; index < count; ++index) {
    int32_t word = 0;
    std::memcpy(&word, words + index * sizeof word, sizeof word);
    sum += static_cast<uint64_t>(int64_t{word} * factors[index]);
  }
  return sum;
}

}  // namespace

uint64_t Fingerprint(const Array& array, const Array& columns, const Array& rows) {
  const auto* bytes = static_cast<const char*>(array.data());
  const auto* column_factors = static_cast<const int32_t*>(columns.data());
  const auto* row_factors = static_cast<const uint64_t*>(rows.data());
  const size_t row_count = rows.bytes() / sizeof(uint64_t);
  uint64_t total = 0;
  for (size_t row = 0; row * columns.bytes() < array.bytes(); ++row) {
    const size_t size = std::min(columns.bytes(), array.bytes() - row * columns.bytes());
    const char* start = bytes + row * columns.bytes();
    const size_t words = size / sizeof(int32_t);
    uint64_t sum = SumOfProducts(start, column_factors, words);
    if (const size_t rest = size % sizeof(int32_t); rest > 0) {
      int32_t last = 0;
      std::memcpy(&last, start + size - rest, rest);
      sum += static_cast<uint64_t>(int64_t{last} * column_factors[words]);
    }
    total += sum * row_factors[row % row_count] * (2 * (row / row_count) + 1);
  }
  return total;
}

}  // namespace banyan::python
