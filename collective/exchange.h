// An Exchange is one rank's share in moving a large collective, on the trees of one epoch.
//
// Each part is spread over its rank's trees, and cut into chunks. Chunks that are to be reduced, or
// that a broadcast's source has, go up to that rank. Chunks that all ranks are to get come down
// from it, straight into their callers' memory.
//
// After a fault, all ranks begin again on new trees. Some of them may by then have results in place
// of their inputs, but only in bytes that their root has settled. The root keeps those as they are.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "collective/call.h"
#include "net/engine/engine.h"
#include "net/wire/encoded_chunk.h"
#include "proto/group.pb.h"

namespace banyan::collective {

// An Operation is a call that a group has been given, with what must outlast a change of trees.
struct Operation {
  uint64_t number = 0;
  Call call;
  // These two payloads borrow the call's memory.
  memory::Payload input;
  memory::Payload output;
  net::ByteRanges settled;

  memory::Payload Input(Range range) const {
    return input.Slice(range.first - call.gives.first, range.size());
  }
  memory::Payload Output(Range range) const {
    return output.Slice(range.first - call.gets.first, range.size());
  }
};

// A Forest is the trees that a group has for large collectives, in one epoch.
struct Forest {
  net::TreeKey Key(uint32_t root, uint32_t tree) const { return {transfer, epoch, root, tree}; }

  net::TransferId transfer;
  uint64_t epoch = 0;
  uint32_t place = 0;  // This rank has this place in the group.
  proto::GroupOrder::Trees order;
};

class Exchange {
 public:
  // All three arguments must outlive the exchange, which takes other ranks' chunks from now on.
  Exchange(Operation& operation, const Forest& forest, net::Engine& engine);

  // Submits this rank's chunks for as long as the turn's budget lasts. Returns whether all have
  // gone. Ranks must feed their collectives in the same order.
  bool Feed();
  absl::Status OnChunk(const net::TreeKey& tree, net::Frame frame);
  // Returns the chunk's final place, or an empty payload if it cannot be read straight into that.
  memory::Payload Place(const net::TreeKey& tree, const net::FrameHeader& header) const;

  bool complete() const { return unfed_ == 0 && awaited_ == 0; }
  // Returns how many of the chunks that this rank awaits have been reduced or received.
  uint64_t moved() const { return moved_; }

 private:
  // A Span is the part of the vector that one tree carries.
  struct Span {
    net::TreeKey tree;
    Range range;
    uint64_t chunks;
  };
  struct Chunk {
    const Span* span;
    uint64_t index;
    Range range;
  };
  // A Partial holds the reduction of some ranks' copies of a chunk.
  struct Partial {
    net::IndexSet ranks;
    net::EncodedChunk values;
  };

  const Signature& signature() const { return operation_.call.signature; }
  bool is_source() const;
  bool Sends(const Span& span) const;
  bool Awaits(const Span& span) const;
  Chunk ChunkOf(const Span& span, uint64_t index) const;
  std::optional<Chunk> Find(const net::TreeKey& tree, const net::FrameHeader& header) const;
  net::Frame FrameFor(net::FrameType type, const Chunk& chunk, memory::Payload payload) const;

  void Send(const Chunk& chunk);
  void SendDown(const Chunk& chunk, const memory::Payload& values);
  void Compress(net::Frame& frame);
  absl::Status AddPartial(const Chunk& chunk, Partial partial);
  void Reduce(const Chunk& chunk, std::span<const Partial> partials, std::byte* out);
  void Settle(const Chunk& chunk, std::span<const Partial> partials);

  Operation& operation_;
  const Forest& forest_;
  net::Engine& engine_;
  const uint32_t ranks_;
  const net::Reduction on_the_way_;
  std::vector<Span> spans_;
  std::vector<size_t> first_spans_;  // Each root's spans begin at this index in `spans_`.

  uint64_t next_index_ = 0;  // The next chunk to feed has this index in the span `next_span_`.
  size_t next_span_ = 0;
  uint64_t unfed_ = 0;
  uint64_t awaited_ = 0;
  uint64_t moved_ = 0;
  // Partials are keyed by their chunk's first byte, and take at most the other ranks' inputs' size.
  absl::flat_hash_map<uint64_t, std::vector<Partial>> partials_;
  std::vector<kernels::Term> terms_;
};

}  // namespace banyan::collective
