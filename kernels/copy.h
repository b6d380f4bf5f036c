// CopyChunk stands in for memcpy, which uses `rep movsb` at chunks' sizes. On AMD's Zen 3 that runs
// seven times slower when the target lies 16 bytes further into its page than the source, as a
// tensor from malloc does.
#pragma once

#include <cstddef>

namespace banyan::kernels {

enum class Reuse {
  kSoon,  // Leave the copy in the cache.
  kLate,  // Write around the cache, which saves reading the target's old bytes.
};

void CopyChunk(const std::byte* from, std::byte* to, size_t size, Reuse reuse);

}  // namespace banyan::kernels
