// Implements Fold for the types that are reduced in their own arithmetic and not in float32.
#pragma once

#include "kernels/sum.h"

namespace banyan::kernels {

void FoldNatively(Folding folding, ElementType type, std::span<const Term> terms, void* out,
                  size_t count, uint32_t divisor);

}  // namespace banyan::kernels
