// Conversions between a chunk's frame and its Message.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "compress/message.h"
#include "memory/buffer_pool.h"
#include "net/wire/frame.h"

namespace banyan::net {

// An EncodedChunk is a checked message and the payload that keeps it alive. Empty stands for zeros.
struct EncodedChunk {
  compress::Message message;
  memory::Payload payload;

  static absl::StatusOr<EncodedChunk> Of(const FrameHeader& header, memory::Payload payload) {
    const absl::StatusOr<compress::Message> message = compress::Message::Parse(
        header.codec, header.element_type, {payload.data(), payload.size()});
    if (!message.ok()) return message.status();
    return EncodedChunk{*message, std::move(payload)};
  }

  // The message lies in `payload`, or else in state that stays as it is for the round.
  static EncodedChunk Viewing(const compress::Message& message, memory::Payload payload) {
    if (message.bytes().data() == payload.data()) return {message, std::move(payload)};
    return {message,
            {nullptr, const_cast<std::byte*>(message.bytes().data()), message.bytes().size()}};
  }

  bool dense() const { return message.codec() == kernels::Codec::kDense; }
};

// Copies the message into the frame, unless it is the frame's payload already.
inline void SetMessage(Frame& frame, const compress::Message& message, memory::BufferPool& pool) {
  frame.header.codec = message.codec();
  if (message.bytes().data() != frame.payload.data()) frame.payload = pool.Copy(message.view());
}

// Returns the seed for stochastic rounding. It differs for every round, chunk and set of
// contributors.
inline uint32_t SeedFor(const Frame& frame) {
  uint64_t seed = 0;
  for (const uint64_t part :
       {frame.header.round, uint64_t{frame.header.value}, uint64_t{frame.ranks.size()},
        uint64_t{frame.ranks.empty() ? 0 : frame.ranks.front()}}) {
    seed = (seed ^ seed >> 29 ^ part) * 0xbf58476d1ce4e5b9 + 1;
  }
  return static_cast<uint32_t>(seed >> 32);
}

}  // namespace banyan::net
