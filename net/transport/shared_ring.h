// A SharedRing is a queue of bytes in memory that two processes share: one writes, and the other
// reads. Neither trusts the other's counter, so a faulty peer can garble the bytes but never cause
// an access outside the ring.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/units.h"
#include "net/transport/channel.h"

namespace banyan::net {

// Zeroed memory is an empty ring.
class SharedRing {
 public:
  // Large chunks seldom pass through the ring.
  static constexpr size_t kCapacity = 256 * kKiB;

  // Returns the bytes that this end could move now.
  size_t Ready(Direction direction) const {
    const size_t filled = std::min<uint64_t>(ends_[kWrite].moved - ends_[kRead].moved, kCapacity);
    return direction == kRead ? filled : kCapacity - filled;
  }

  size_t Move(Direction direction, std::span<const iovec> vectors) {
    const uint64_t first = ends_[direction].moved;
    const size_t ready = Ready(direction);
    size_t moved = 0;
    for (const iovec& vector : vectors) {
      std::span own(static_cast<std::byte*>(vector.iov_base),
                    std::min(vector.iov_len, ready - moved));
      while (!own.empty()) {
        const size_t offset = (first + moved) % kCapacity;
        const size_t count = std::min(own.size(), kCapacity - offset);
        direction == kRead ? std::memcpy(own.data(), &bytes_[offset], count)
                           : std::memcpy(&bytes_[offset], own.data(), count);
        own = own.subspan(count);
        moved += count;
      }
    }
    ends_[direction].moved = first + moved;
    return moved;
  }

  // An end says that it will sleep, and then looks once more. The other moves bytes, and then looks
  // for a sleeper. All four are sequentially consistent, so one of the two sees the other.
  void AskToBeWoken(Direction direction) { ends_[direction].asleep = 1; }
  bool TakeSleeper(Direction direction) {
    return ends_[direction].asleep != 0 && ends_[direction].asleep.exchange(0) != 0;
  }

  void End() { ended_ = 1; }
  bool ended() const { return ended_ != 0; }

 private:
  struct alignas(64) Side {
    std::atomic<uint64_t> moved;
    std::atomic<uint32_t> asleep;
  };
  static_assert(std::atomic<uint64_t>::is_always_lock_free);

  std::array<Side, 2> ends_;  // The ends are indexed by direction.
  std::atomic<uint32_t> ended_;
  alignas(64) std::array<std::byte, kCapacity> bytes_;
};

}  // namespace banyan::net
