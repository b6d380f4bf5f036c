#include "compress/message.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/search.h"
#include "kernels/sum.h"
#include "model/chunk_schedule.h"

namespace banyan::compress {
namespace {

template <typename Number>
Number Load(const std::byte* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

bool InRange(kernels::ElementType type, const std::byte* values, size_t count) {
  return kernels::LargestMagnitude(type, values, count) <= kernels::kMaxLossy;
}

}  // namespace

// The body has the number of entries, their values, and then the gap before each as a varint.
template <typename Visit>
bool Message::ForEachListed(const Visit& visit) const {
  const std::span<const std::byte> in = body();
  if (in.size() < sizeof(uint32_t)) return false;
  const size_t listed = Load<uint32_t>(in.data());
  const size_t size = kernels::ElementSize(ListedType());
  const std::byte* value = in.data() + sizeof(uint32_t);
  size_t at = sizeof(uint32_t) + listed * size;
  for (size_t entry = 0, index = 0; entry < listed; ++entry, ++index, value += size) {
    for (int shift = 0; true; shift += 7) {
      if (at >= in.size() || shift > 21) return false;
      const auto byte = static_cast<size_t>(in[at++]);
      index += (byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    if (index >= count_) return false;
    visit(index, value);
  }
  return at == in.size();
}

// The body has a bit for each block, and then the blocks whose bits are set.
template <typename Visit>
bool Message::ForEachBlock(const Visit& visit) const {
  const std::span<const std::byte> in = body();
  size_t at = kernels::BlockMapBytes(count_);
  if (in.size() < at) return false;
  for (size_t block = 0; block < 8 * kernels::BlockMapBytes(count_); ++block) {
    if ((in[block / 8] >> (block % 8) & std::byte{1}) == std::byte{0}) continue;
    const size_t first = block * kernels::kBlockElements;
    if (first >= count_) return false;
    const size_t count = std::min(kernels::kBlockElements, count_ - first);
    if (in.size() - at < count * kernels::ElementSize(type_)) return false;
    visit(first, count, &in[at]);
    at += count * kernels::ElementSize(type_);
  }
  return at == in.size();
}

bool Message::IsWellFormed() const {
  const std::span<const std::byte> in = body();
  if (const std::optional<kernels::CodeWidth> width = kernels::CodeWidthOf(codec_)) {
    return in.size() == kernels::QuantizedBytes(*width, count_) &&
           InRange(kernels::ElementType::kBFloat16, in.data(), kernels::BlocksIn(count_));
  }
  const auto ignore = [](auto...) {};
  if (codec_ == kernels::Codec::kZeroBlocks) return ForEachBlock(ignore);
  if (codec_ == kernels::Codec::kSparse || codec_ == kernels::Codec::kChanges) {
    return ForEachListed(ignore) &&
           InRange(ListedType(), in.data() + sizeof(uint32_t), Load<uint32_t>(in.data()));
  }
  return in.size() == count_ * sizeof(uint16_t) &&
         InRange(kernels::HalfTypeOf(codec_), in.data(), count_);
}

absl::StatusOr<Message> Message::Parse(kernels::Codec codec, kernels::ElementType type,
                                       std::span<const std::byte> bytes) {
  const size_t size = kernels::ElementSize(type);
  if (codec == kernels::Codec::kDense && bytes.size() % size == 0)
    return Dense(type, bytes.data(), bytes.size() / size);
  if (codec != kernels::Codec::kDense && static_cast<uint8_t>(codec) < kernels::kCodecs &&
      bytes.size() >= sizeof(uint32_t)) {
    const Message message(codec, type, Load<uint32_t>(bytes.data()), bytes);
    if (message.count_ > 0 && message.dense_bytes() <= model::kMaxChunkBytes &&
        message.IsWellFormed())
      return message;
  }
  return absl::DataLossError("protocol error: a chunk is cut short or inconsistent");
}

void Message::AddTo(float weight, float* sum) const {
  if (codec_ == kernels::Codec::kDense) {
    kernels::AddScaled(type_, {bytes_.data(), weight}, sum, count_);
  } else if (const std::optional<kernels::CodeWidth> width = kernels::CodeWidthOf(codec_)) {
    kernels::AddQuantized(*width, body().data(), count_, weight, sum);
  } else if (codec_ == kernels::Codec::kSparse) {
    ForEachListed([&](size_t index, const std::byte* value) {
      sum[index] += weight * std::bit_cast<float>(uint32_t{Load<uint16_t>(value)} << 16);
    });
  } else if (codec_ == kernels::Codec::kZeroBlocks) {
    ForEachBlock([&](size_t first, size_t count, const std::byte* values) {
      kernels::AddScaled(type_, {values, weight}, sum + first, count);
    });
  } else if (codec_ != kernels::Codec::kChanges) {
    kernels::AddScaled(kernels::HalfTypeOf(codec_), {body().data(), weight}, sum, count_);
  }
}

void Message::CopyTo(std::byte* values) const {
  const size_t size = kernels::ElementSize(type_);
  if (codec_ == kernels::Codec::kChanges) {
    ForEachListed([&](size_t index, const std::byte* value) {
      std::copy_n(value, size, values + index * size);
    });
  } else if (codec_ == kernels::Codec::kZeroBlocks) {
    std::memset(values, 0, dense_bytes());
    ForEachBlock([&](size_t first, size_t count, const std::byte* block) {
      std::memcpy(values + first * size, block, count * size);
    });
  } else if (codec_ == kernels::Codec::kDense && values != bytes_.data()) {
    std::memcpy(values, bytes_.data(), bytes_.size());
  }
}

}  // namespace banyan::compress
