// These kernels sum and convert arrays. Arithmetic is in float32, and narrowing rounds to nearest
// even. Arrays need only their element's alignment. The instruction set is chosen at run time.
#pragma once

#include <cstddef>
#include <cstdint>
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

// Fold writes to `out` the reduction of the terms' values, for any type, with WeightedSum's rules
// for `terms` and `out`. Only a sum of a computable type weighs them, and only a sum is divided by
// `divisor`. kMin and kMax give NaN where any value is NaN. Integers wrap around, but a sum that is
// divided is exact, and its quotient is truncated. Booleans add by "or". kAnd, kOr and kXor are for
// integers and booleans.
enum class Folding { kSum, kMin, kMax, kProduct, kAnd, kOr, kXor };
void Fold(Folding folding, ElementType type, std::span<const Term> terms, void* out, size_t count,
          uint32_t divisor = 1);

// sum += weight * values.
void AddScaled(ElementType type, Term term, float* sum, size_t count);

// out = weight * values.
void Widen(ElementType type, Term term, float* out, size_t count);

void Narrow(const float* values, ElementType type, void* out, size_t count);

}  // namespace banyan::kernels
