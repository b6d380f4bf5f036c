// Sums and conversions on arrays. Arithmetic is in float32, and narrowing rounds to nearest even.
// Arrays need only their element's alignment. The instruction set is chosen at run time.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/element_type.h"

namespace banyan::kernels {

struct Term {
  const void* values;
  float weight;
};

// out = the sum of weight * values over `terms`, in their order, in one pass over memory. There is
// at least one term, and `out` may be one of them. Terms are scaled before they are added, so
// weights that add up to at most 1 cannot overflow half precision.
void WeightedSum(ElementType type, std::span<const Term> terms, void* out, size_t count);

// out = the least, the greatest or the product of the terms' values, whose weights do not count. It
// is NaN where any of them is. There is at least one term, and `out` may be one of them.
enum class Folding { kMin, kMax, kProduct };
void Fold(Folding folding, ElementType type, std::span<const Term> terms, void* out, size_t count);

// sum += weight * values.
void AddScaled(ElementType type, Term term, float* sum, size_t count);

// out = weight * values.
void Widen(ElementType type, Term term, float* out, size_t count);

void Narrow(const float* values, ElementType type, void* out, size_t count);

}  // namespace banyan::kernels
