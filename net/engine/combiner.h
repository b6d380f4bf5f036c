// A Combiner is the upward half of a tree node: it holds children's copies of a chunk until all
// have come, and hands on one frame with their reduction.
//
// Copies wait in the buffers they arrived in, against their child's credit, and are added in one
// pass when the frame leaves. So memory is at most one window a child, and a child that runs ahead
// is slowed. Workers that push in different orders could fill every window with chunks that lack a
// copy. Then, and only then, the oldest chunks go on incomplete, and the root's client finishes
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "compress/encoder.h"
#include "kernels/sum.h"
#include "memory/buffer_pool.h"
#include "memory/ring_queue.h"
#include "model/chunk_schedule.h"
#include "net/engine/flow_control.h"
#include "net/wire/encoded_chunk.h"
#include "net/wire/frame.h"
#include "net/wire/round_terms.h"

namespace banyan::net {

class Combiner {
 public:
  struct Options {
    std::vector<IndexSet> children;  // Each child has the set of the workers below it.
    bool combine = true;             // If false, frames pass through in order of arrival.
    // If `may_round` is false, frames whose reduction would not be dense float32 pass through too.
    bool may_round = true;
    uint64_t window_bytes = 0;
    absl::Duration patience;
  };

  Combiner(Options options, memory::BufferPool& pool, compress::Encoder& encoder);

  // Starts a round, and drops the frames that were to be sent ahead of its terms. Every child must
  // have ended the last round, and all of that round's frames must have been taken.
  void StartRound(const RoundTerms& terms);

  // Whether `child` has credit for the frame. If so, the credit is taken, and Add or Discard
  // must follow.
  [[nodiscard]] bool Admit(size_t child, const Frame& frame);
  // Takes a kUp, kRequest or kEnd frame.
  absl::Status Add(size_t child, Frame frame);
  void Discard(size_t child, const Frame& frame) {
    children_[child].window.Free(CreditCost(frame));
  }

  // Lets incomplete chunks go where nothing else can move. Returns when to call it again.
  absl::Time Unblock(absl::Time now);

  // Returns the credit that the next frame for the parent will cost, where there is one.
  std::optional<uint64_t> NextCost();
  Frame TakeNext();

  uint64_t TakeCredit(size_t child) { return children_[child].window.TakeCredit(); }
  // Whether a sibling is a window ahead of the child, and nothing else keeps it waiting.
  bool WaitsFor(size_t child) const;
  const IndexSet& ranks() const { return ranks_; }

 private:
  struct Child {
    IndexSet ranks;
    ReceiveWindow window;
    uint64_t waiting_bytes = 0;  // Incomplete chunks hold this much of the child's credit.
    bool ended = false;
    bool late = false;  // The child has kept a sibling out of credit past the deadline.
  };
  // A Copy is one child's frame for a chunk.
  struct Copy {
    size_t child;
    double weight;  // This is the total weight of the copy's contributors.
    EncodedChunk mean;

    uint64_t cost() const { return memory::BufferPool::Footprint(mean.payload.size()); }
  };
  using Copies = std::vector<Copy>;
  struct OpenChunk {
    FrameHeader header;
    IndexSet seen;
    IndexSet forwarded;
    Copies copies;
  };
  struct Outgoing {
    Frame frame;  // A kUp frame gets its payload from `copies` when it is the next to leave.
    Copies copies;
    bool summed = false;
  };

  absl::Status AddChunk(size_t child, Frame frame);
  absl::Status AddEnd(size_t child, Frame frame);
  bool Complete(const OpenChunk& chunk) const;
  void Forward(OpenChunk& chunk, const IndexSet& accounted);
  bool Starving(const Child& child) const { return child.window.Starves(child.waiting_bytes); }
  bool Deadlocked() const;
  void Append(Copies& copies, Copy copy);
  void Sum(Outgoing& next);
  void SumDense(Frame& frame, const Copies& copies);

  memory::BufferPool& pool_;
  compress::Encoder& encoder_;
  const uint64_t window_bytes_;
  const bool combine_;
  const bool may_round_;
  // The next two fields belong to the current round.
  bool compressed_ = false;
  Participants participants_;
  const absl::Duration longest_patience_;
  // The patience shrinks when it runs out, since a program that waits in mid-round always will.
  absl::Duration patience_;
  bool patience_ran_out_ = false;  // The patience has run out in this round.
  IndexSet ranks_;
  std::vector<Child> children_;

  IndexSet ended_;
  IndexSet pulls_;
  absl::flat_hash_map<model::ChunkId, OpenChunk> open_;
  memory::RingQueue<model::ChunkId> oldest_;  // The oldest waiting copy's chunk is first.
  memory::RingQueue<Outgoing> outgoing_;
  std::optional<absl::Time> blocked_since_;

  // The next three vectors are kept only so that their memory is reused.
  std::vector<Copies> spare_lists_;
  std::vector<kernels::Term> terms_;
  std::vector<compress::Encoder::Part> parts_;
};

}  // namespace banyan::net
