#include "compress/codec.h"

#include <algorithm>
#include <cmath>

namespace banyan::compress {

double CodecChoice::BytesPerElement(double dense_bytes) const {
  double bytes = kernels::IsLossy(codec) ? sizeof(uint16_t) : dense_bytes;
  if (const std::optional<kernels::CodeWidth> width = kernels::CodeWidthOf(codec)) {
    bytes = static_cast<double>(kernels::QuantizedBytes(*width, kernels::kBlockElements)) /
            kernels::kBlockElements;
  } else if (codec == kernels::Codec::kSparse) {
    // A gap takes a second byte from 128 up, and a third from 16,384.
    bytes = density * (bytes + 1 + std::pow(1.0 - density, 128) + std::pow(1.0 - density, 16384));
  }
  return std::min(bytes, dense_bytes);
}

bool CodecChoice::Shrinks(kernels::ElementType type) const {
  const auto dense = static_cast<double>(kernels::ElementSize(type));
  return BytesPerElement(dense) < dense;
}

size_t CodecChoice::Kept(size_t count) const {
  return static_cast<size_t>(std::ceil(density * static_cast<float>(count)));
}

}  // namespace banyan::compress
