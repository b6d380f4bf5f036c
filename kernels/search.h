// These kernels scan arrays for the largest magnitude, and for the elements that are worth sending.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/element_type.h"

namespace banyan::kernels {

// A list of indices needs room for this many beyond the array's count.
inline constexpr size_t kIndexSlack = 16;

// Returns NaN if any value is NaN.
float LargestMagnitude(ElementType type, const void* values, size_t count);

// The next two write indices in rising order, and return how many.
// `threshold` is above zero.
size_t FindAtLeast(const float* values, size_t count, float threshold, uint32_t* indices);
// Compares elements by their bits.
size_t FindDifferent(ElementType type, const void* a, const void* b, size_t count,
                     uint32_t* indices);

bool AllBitsZero(const void* bytes, size_t size);

}  // namespace banyan::kernels
