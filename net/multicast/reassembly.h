// A Reassembly puts a multicast's pieces together into frames, which are yet to be verified. Once a
// frame's header has come, its payload is written in place. Only bytes that overtake a header are
// copied twice.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "absl/container/btree_map.h"
#include "memory/buffer_pool.h"
#include "net/multicast/seal.h"
#include "net/wire/byte_ranges.h"

namespace banyan::net {

class Reassembly {
 public:
  struct Part {
    uint64_t payload_at() const { return offset + sizeof sealed; }
    uint64_t end() const { return payload_at() + payload.size(); }

    uint64_t offset = 0;
    SealedHeader sealed;
    memory::Payload payload;
  };

  Reassembly(uint64_t max_frame_bytes, memory::BufferPool& pool)
      : max_frame_bytes_(max_frame_bytes), pool_(pool) {}

  void Add(uint64_t offset, std::string_view bytes);
  // Returns the next frame, once it is whole. Nothing writes to it afterwards.
  std::optional<Part> Pop();
  // Whether the next header's bytes have come, and are not a valid header.
  bool garbled() const { return frames_.empty() && HasHeader(); }
  // Forgets all bytes from this offset on, where a frame starts.
  void Restart(uint64_t offset);

  // The ranges include all that has been popped.
  const ByteRanges& held() const { return held_; }

 private:
  bool HasHeader() const { return held_.Covers({framed_, framed_ + sizeof(SealedHeader)}); }
  bool WriteInPlace(uint64_t offset, std::string_view bytes);
  void Store(uint64_t offset, std::string_view bytes);
  void Load(ByteRanges::Range range, void* to) const;
  bool ReadHeader();

  const uint64_t max_frame_bytes_;
  memory::BufferPool& pool_;
  ByteRanges held_;
  std::deque<Part> frames_;
  uint64_t framed_ = 0;  // The frames end here.
  // These pages hold the bytes beyond `framed_`, by page number.
  absl::btree_map<uint64_t, memory::Payload> pages_;
};

}  // namespace banyan::net
