#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/codec_format.h"

namespace banyan::compress {

// A CodecChoice says how to encode a chunk. A chunk that the codec would not shrink goes dense.
struct CodecChoice {
  kernels::Codec codec = kernels::Codec::kDense;
  float density = 1;  // kSparse keeps this part of the elements.

  // The figure is exact for all but kSparse, which takes the indices to be spread at random. Exact
  // codecs count as dense.
  double BytesPerElement(double dense_bytes) const;
  bool Shrinks(kernels::ElementType type) const;
  // Returns how many of `count` elements kSparse keeps.
  size_t Kept(size_t count) const;
  bool valid() const {
    return static_cast<uint8_t>(codec) < kernels::kCodecs && density > 0 && density <= 1;
  }
  bool operator==(const CodecChoice&) const = default;
};

}  // namespace banyan::compress
