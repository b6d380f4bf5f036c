#include "compress/encoder.h"

#include <algorithm>
#include <cstring>

#include "kernels/search.h"
#include "kernels/sum.h"

namespace banyan::compress {
namespace {

constexpr size_t kMaxGap = 4;

template <typename T>
std::span<T> Room(std::vector<T>& buffer, size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return std::span(buffer).first(count);
}

std::byte* PutCount(size_t count, std::byte* out) {
  const auto word = static_cast<uint32_t>(count);
  std::memcpy(out, &word, sizeof word);
  return out + sizeof word;
}

std::byte* PutGaps(std::span<const uint32_t> indices, std::byte* out) {
  uint32_t next = 0;
  for (const uint32_t index : indices) {
    uint32_t gap = index - next;
    for (; gap >= 0x80; gap >>= 7) *out++ = static_cast<std::byte>(gap | 0x80);
    *out++ = static_cast<std::byte>(gap);
    next = index + 1;
  }
  return out;
}

}  // namespace

std::span<float> Encoder::Scratch(size_t count) { return Room(floats_, count); }

std::byte* Encoder::DenseScratch(size_t bytes) { return Room(dense_, bytes).data(); }

std::byte* Encoder::Begin(size_t count, size_t most) {
  return PutCount(count, Room(bytes_, sizeof(uint32_t) + most).data());
}

std::optional<Message> Encoder::End(kernels::Codec codec, kernels::ElementType type, size_t count,
                                    const std::byte* end) const {
  const Message message(codec, type, count, {bytes_.data(), end});
  return message.bytes().size() < message.dense_bytes() ? std::optional(message) : std::nullopt;
}

std::optional<Message> Encoder::Lossy(const CodecChoice& choice, kernels::ElementType type,
                                      std::span<const float> values, uint32_t seed) {
  const size_t count = values.size();
  if (!kernels::IsLossy(choice.codec) ||
      !(kernels::LargestMagnitude(kernels::ElementType::kFloat32, values.data(), count) <=
        kernels::LargestEncoded(choice.codec, type))) {
    return std::nullopt;
  }
  if (choice.codec == kernels::Codec::kSparse) return Sparse(type, values, choice.Kept(count));
  const std::optional<kernels::CodeWidth> width = kernels::CodeWidthOf(choice.codec);
  const size_t size = width ? kernels::QuantizedBytes(*width, count) : count * sizeof(uint16_t);
  std::byte* body = Begin(count, size);
  if (width) {
    kernels::Quantize(*width, values.data(), count, seed, body);
  } else {
    kernels::Narrow(values.data(), kernels::HalfTypeOf(choice.codec), body, count);
  }
  return End(choice.codec, type, count, body + size);
}

std::optional<Message> Encoder::Sparse(kernels::ElementType type, std::span<const float> values,
                                       size_t k) {
  const std::span<const uint32_t> indices = top_k_.Select(values, k);
  const std::span<float> kept = Room(gathered_, indices.size());
  std::ranges::transform(indices, kept.begin(), [&](uint32_t index) { return values[index]; });
  std::byte* out =
      Begin(values.size(), sizeof(uint32_t) + kept.size() * (sizeof(uint16_t) + kMaxGap));
  out = PutCount(kept.size(), out);
  kernels::Narrow(kept.data(), kernels::ElementType::kBFloat16, out, kept.size());
  return End(kernels::Codec::kSparse, type, values.size(),
             PutGaps(indices, out + kept.size() * sizeof(uint16_t)));
}

Message Encoder::Dense(kernels::ElementType type, std::span<const float> values) {
  std::byte* out = Room(bytes_, values.size() * kernels::ElementSize(type)).data();
  NarrowFinite(values, type, out);
  return Message::Dense(type, out, values.size());
}

Message Encoder::SkipZeros(const Message& dense) {
  const size_t map_bytes = kernels::BlockMapBytes(dense.count());
  const size_t block_bytes = kernels::kBlockElements * kernels::ElementSize(dense.type());
  const auto block_at = [&](size_t block) {
    const std::span<const std::byte> rest = dense.bytes().subspan(block * block_bytes);
    return rest.first(std::min(block_bytes, rest.size()));
  };
  const std::span<uint32_t> kept = Room(indices_, kernels::BlocksIn(dense.count()));
  size_t blocks = 0;
  size_t size = map_bytes;
  for (uint32_t block = 0; block < kept.size(); ++block) {
    if (kernels::AllBitsZero(block_at(block).data(), block_at(block).size())) continue;
    kept[blocks++] = block;
    size += block_at(block).size();
  }
  if (sizeof(uint32_t) + size >= dense.dense_bytes()) return dense;

  std::byte* map = Begin(dense.count(), size);
  std::byte* out = std::fill_n(map, map_bytes, std::byte{0});
  for (const uint32_t block : kept.first(blocks)) {
    map[block / 8] |= std::byte{1} << (block % 8);
    out = std::ranges::copy(block_at(block), out).out;
  }
  return End(kernels::Codec::kZeroBlocks, dense.type(), dense.count(), out).value_or(dense);
}

Message Encoder::Changes(const Message& dense, const std::byte* before) {
  const size_t size = kernels::ElementSize(dense.type());
  const std::byte* values = dense.bytes().data();
  std::span<uint32_t> indices = Room(indices_, dense.count() + kernels::kIndexSlack);
  indices = indices.first(
      kernels::FindDifferent(dense.type(), values, before, dense.count(), indices.data()));
  if (indices.size() * (size + 1) >= dense.dense_bytes()) return dense;
  std::byte* out = Begin(dense.count(), sizeof(uint32_t) + indices.size() * (size + kMaxGap));
  out = PutCount(indices.size(), out);
  for (const uint32_t index : indices) out = std::copy_n(values + index * size, size, out);
  return End(kernels::Codec::kChanges, dense.type(), dense.count(), PutGaps(indices, out))
      .value_or(dense);
}

Message Encoder::Merge(std::span<const Part> parts, uint32_t seed) {
  const Message& first = parts.front().message;
  const std::span<float> sum = Scratch(first.count());
  std::ranges::fill(sum, 0);
  kernels::Codec finest = kernels::Codec::kSparse;
  bool exact = false;
  for (const auto& [message, weight] : parts) {
    message.AddTo(weight, sum.data());
    finest = std::max(finest, message.codec());
    exact |= !kernels::IsLossy(message.codec());
  }
  if (!exact) {
    // No sum of signs can be written as signs without bias.
    const CodecChoice choice{finest == kernels::Codec::kSign ? kernels::Codec::kInt4 : finest};
    if (const std::optional<Message> merged = Lossy(choice, first.type(), sum, seed))
      return *merged;
  }
  // A sum beyond its type's range overflows. These values must not lie in `bytes_`, where the
  // result goes.
  float* narrowed = Room(gathered_, sum.size()).data();
  kernels::Narrow(sum.data(), first.type(), narrowed, sum.size());
  return SkipZeros(Message::Dense(first.type(), narrowed, sum.size()));
}

void Encoder::Decode(const Message& message, std::byte* values) {
  if (!kernels::IsLossy(message.codec())) return message.CopyTo(values);
  const bool direct = message.type() == kernels::ElementType::kFloat32;
  float* sum = direct ? reinterpret_cast<float*>(values) : Scratch(message.count()).data();
  std::fill_n(sum, message.count(), 0);
  message.AddTo(1, sum);
  if (!direct) NarrowFinite({sum, message.count()}, message.type(), values);
}

void NarrowFinite(std::span<const float> values, kernels::ElementType type, std::byte* out) {
  kernels::Narrow(values.data(), type, out, values.size());
  const float limit = kernels::LargestSent(type);
  if (kernels::LargestMagnitude(kernels::ElementType::kFloat32, values.data(), values.size()) <=
      limit)
    return;
  for (size_t index = 0; index < values.size(); ++index) {
    const float clamped = std::clamp(values[index], -limit, limit);
    if (clamped != values[index])
      kernels::Narrow(&clamped, type, out + index * kernels::ElementSize(type), 1);
  }
}

}  // namespace banyan::compress
