#include "kernels/native_fold.h"

#include <algorithm>
#include <array>
#include <functional>
#include <type_traits>

namespace banyan::kernels {
namespace {

// The results of a block stay apart until all terms have been read, since `out` may be any of them.
template <typename T, typename Combine>
void FoldBlocks(std::span<const Term> terms, T* out, size_t count, Combine combine) {
  std::array<T, 512> block;  // NOLINT: each pass fills what it uses.
  for (size_t first = 0; first < count; first += block.size()) {
    const size_t size = std::min(block.size(), count - first);
    std::copy_n(static_cast<const T*>(terms.front().values) + first, size, block.begin());
    for (const Term& term : terms.subspan(1)) {
      const T* const values = static_cast<const T*>(term.values) + first;
      for (size_t index = 0; index < size; ++index)
        block[index] = static_cast<T>(combine(block[index], values[index]));
    }
    std::copy_n(block.begin(), size, out + first);
  }
}

template <typename T>
void FoldAs(Folding folding, std::span<const Term> terms, void* out, size_t count,
            uint32_t divisor) {
  // Unsigned arithmetic wraps around, where signed arithmetic would be undefined.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const std::span<T> results(static_cast<T*>(out), count);
  const auto fold = [&](auto combine) { FoldBlocks(terms, results.data(), count, combine); };
  // Only a NaN differs from itself.
  // NOLINTBEGIN(misc-redundant-expression)
  if (folding == Folding::kMin) return fold([](T a, T b) { return b < a || b != b ? b : a; });
  if (folding == Folding::kMax) return fold([](T a, T b) { return b > a || b != b ? b : a; });
  // NOLINTEND(misc-redundant-expression)
  if (folding == Folding::kProduct) return fold(std::multiplies<Wide>());
  if constexpr (std::is_integral_v<T>) {
    if (folding == Folding::kAnd) return fold(std::bit_and<T>());
    if (folding == Folding::kOr) return fold(std::bit_or<T>());
    if (folding == Folding::kXor) return fold(std::bit_xor<T>());
  }
  fold(std::plus<Wide>());
  if (divisor == 1) return;
  for (T& result : results) result = static_cast<T>(result / int64_t{divisor});
}

}  // namespace

void FoldNatively(Folding folding, ElementType type, std::span<const Term> terms, void* out,
                  size_t count, uint32_t divisor) {
  switch (type) {
    case ElementType::kFloat64:
      return FoldAs<double>(folding, terms, out, count, divisor);
    case ElementType::kInt64:
      return FoldAs<int64_t>(folding, terms, out, count, divisor);
    case ElementType::kInt32:
      return FoldAs<int32_t>(folding, terms, out, count, divisor);
    case ElementType::kInt16:
      return FoldAs<int16_t>(folding, terms, out, count, divisor);
    case ElementType::kInt8:
      return FoldAs<int8_t>(folding, terms, out, count, divisor);
    default:
      if (type == ElementType::kBool && folding == Folding::kSum) folding = Folding::kMax;
      return FoldAs<uint8_t>(folding, terms, out, count, divisor);
  }
}

}  // namespace banyan::kernels
