// A MulticastReceiver puts a multicast's datagrams in order, verifies each frame before anything
// else sees it, and says what it lacks. Anybody may have written a datagram, so none is an error.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/time/time.h"
#include "memory/buffer_pool.h"
#include "net/multicast/datagrams.h"
#include "net/multicast/reassembly.h"
#include "net/multicast/receipt.h"
#include "net/multicast/seal.h"

namespace banyan::net {

class MulticastReceiver {
 public:
  MulticastReceiver(Seal seal, uint32_t number, uint64_t window_bytes, memory::BufferPool& pool,
                    MulticastUsage& usage);

  // `room` is how many bytes the receiver's socket can hold.
  void set_room(uint64_t room) { room_ = room; }

  void OnDatagram(std::string_view datagram);
  void OnMark(const Mark& mark);

  // Returns the next frame, once it is whole and verified. It stays the next until it is taken.
  const Frame* Peek();
  Frame Take();

  // Does what is due, and returns a receipt if one is.
  std::optional<Receipt> Advance(absl::Time now);
  absl::Time due() const { return std::min(ask_at_, retry_at_); }

  // Whether the sender goes on saying that there is more, and nothing of use comes.
  bool starved() const;

 private:
  void Reject();
  void AddGaps(ByteRanges::Range within, Gaps& gaps) const;
  uint64_t whole_to() const;

  Seal seal_;
  const IndexSet self_;
  const uint64_t span_;
  uint64_t room_ = 0;
  MulticastUsage& usage_;

  Reassembly pieces_;
  std::optional<Frame> next_;
  uint64_t taken_ = 0;
  uint64_t seen_ = 0;
  uint64_t marked_ = 0;
  uint64_t frame_end_ = 0;  // This is the last end of a frame that a mark has named.

  uint64_t told_taken_ = 0;
  uint64_t told_seen_ = 0;
  bool owes_receipt_ = false;

  // Gaps below `asked_` have been asked for. Those below `ask_to_` will be at `ask_at_`, and those
  // below `retry_to_` again at `retry_at_`.
  uint64_t asked_ = 0;
  uint64_t ask_to_ = 0;
  uint64_t retry_to_ = 0;
  absl::Time ask_at_ = absl::InfiniteFuture();
  absl::Time retry_at_ = absl::InfiniteFuture();
  int retries_ = 0;

  bool mark_came_ = false;
  absl::Time counted_at_ = absl::InfinitePast();
  uint64_t counted_whole_to_ = 0;
  int vain_marks_ = 0;
  int rejections_ = 0;  // This many frames in a row have been rejected.
};

}  // namespace banyan::net
