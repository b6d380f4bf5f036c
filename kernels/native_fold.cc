#include "kernels/native_fold.h"

#include <algorithm>
#include <array>
#include <functional>
#include <type_traits>

namespace banyan::kernels {
namespace {

// The results of a block stay apart until all terms have been read, since `out` may be any of them.
// Meanwhile they have the type `Held`.
template <typename Held, typename T, typename Combine, typename Finish = std::identity>
void FoldBlocks(std::span<const Term> terms, std::span<T> out, Combine combine,
                Finish finish = {}) {
  std::array<Held, 512> block;  // NOLINT: each pass fills what it uses.
  for (size_t first = 0; first < out.size(); first += block.size()) {
    const size_t size = std::min(block.size(), out.size() - first);
    std::copy_n(static_cast<const T*>(terms.front().values) + first, size, block.begin());
    for (const Term& term : terms.subspan(1)) {
      const T* const values = static_cast<const T*>(term.values) + first;
      for (size_t index = 0; index < size; ++index)
        block[index] = static_cast<Held>(combine(block[index], values[index]));
    }
    std::ranges::transform(std::span(block).first(size), out.begin() + first, finish);
  }
}

__extension__ using Int128 = __int128;

// SumOf<T> has room for the sum of as many values as a divisor can count.
template <typename T>
using SumOf = std::conditional_t<std::is_floating_point_v<T>, T,
                                 std::conditional_t<sizeof(T) == 8, Int128, int64_t>>;

template <typename T>
void FoldAs(Folding folding, std::span<const Term> terms, void* out, size_t count,
            uint32_t divisor) {
  // Unsigned arithmetic wraps around, where signed arithmetic would be undefined.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const std::span<T> results(static_cast<T*>(out), count);
  const auto fold = [&](auto combine) { FoldBlocks<T>(terms, results, combine); };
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
  if (divisor == 1) return fold(std::plus<Wide>());
  FoldBlocks<SumOf<T>>(terms, results, std::plus<SumOf<T>>(),
                       [divisor](SumOf<T> sum) { return static_cast<T>(sum / divisor); });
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
