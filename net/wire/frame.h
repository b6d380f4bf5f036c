// A Frame is the unit of the data plane. On the wire a frame is a FrameHeader, then the runs of its
// `ranks`, then its payload. docs/protocol.md shows the frames of a round in order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "base/units.h"
#include "compress/codec.h"
#include "kernels/element_type.h"
#include "kernels/sum.h"
#include "memory/payload.h"
#include "net/wire/index_set.h"

namespace banyan::net {

// Both planes have this version. Processes of different versions refuse each other by name.
inline constexpr uint8_t kProtocolVersion = 10;

inline constexpr uint32_t kMaxWorkers = 65'536;
inline constexpr std::byte kIntactSeal{0x5e};
inline constexpr uint32_t kFinishUnit = 16;
inline constexpr uint32_t kMaxPayloadBytes = 32 * kMiB;

enum class FrameType : uint8_t {
  // These three open a flow.
  kHello,  // Payload: a nonce.
  kProof,  // Payload: an HMAC of both nonces.
  kJoin,   // From the dialer. Payload: the connection's name. value: how many flows it has.
  // kind: 1 where the acceptor should send on another.

  // These two go on a line, which is the TCP flow beside a connection's queue pairs.
  kLine,  // From the dialer, in kJoin's place. Payload: the acceptor's port for each, with spaces.
  kRail,  // Either way. value: the queue pair. kind: a RailWord. Payload: its body.

  // Within a flow over RDMA. value: the size of the next frame's payload, which is written apart.
  kAnnounce,

  // Within a flow over TCP. value: how many more sealed frames have been read.
  kTaken,
  // This heartbeat goes on a connection that has had nothing else to carry for a while.
  kBeat,
  // These two measure a path, on a connection of their own. net/probe/burst.h describes them.
  kBurst,
  kBurstAck,

  // These three manage a stream, which is one hop of one tree.
  kOpen,    // Down. Payload: an Opening.
  kClose,   // Either way. value: a Closure::Reason. Payload: its message.
  kCredit,  // Either way. value: bytes that the peer may send again.

  // These five make up a round, on every tree. All but kStart belong to one lane, as does kCredit.
  kStart,  // Floods from wherever it is first known. Payload: RoundTerms.
  kUp,    // value: the chunk. ranks: its contributors. Payload: their reduction, or none for zeros.
  kEnd,   // Up. ranks: those that will send no more. Payload: an IndexSet of tensors to pull.
  kDown,  // value: the chunk. ranks: its destinations, or none for all. Payload: its result.
  kFinish,  // Down. No more chunks follow in this round. value: their upward bytes, in kFinishUnit.
            // Payload: an IndexSet of the tables that have refused rows.

  // The next four belong to no round. Their `position` and `value` are the client's.
  kRate,     // Down. Payload: a double, the multiple of its planned rate that the tree may run at.
  kData,     // Down. ranks: its destinations, or none for all.
  kRequest,  // Up. ranks: its senders. With a reduction, those of one `value` are reduced to one.
  kAck,      // Up, at once and without credit.

  // These three serve a multicast, which takes a tree's chunks down as datagrams. They use streams.
  kRoute,    // Up, once. Payload: a MulticastRoute.
  kMark,     // Down. position: the bytes that have been sent. value: those of an unfinished frame.
  kReceipt,  // Up. Payload: a Receipt.

  // The rest concern the whole job, and go on the lead shard's first tree.
  kBegin,    // Up. A worker wants the round started. Payload: RoundTerms.
  kDone,     // Up. round: one past the last that all below have finished. Payload: a RoundReport.
  kBarrier,  // Up. round and value: the BarrierMark that every worker below has reached.
  kResume,   // Down. round and value: the BarrierMark that all have reached.
};

// A Reduction is what a tree's nodes do with the copies of a chunk that their children send up.
enum class Reduction : uint8_t {
  kNone,  // Nodes pass each copy on as it is.
  kMean,  // Nodes weigh each copy by its contributors.
  kSum,
  // The rest take dense copies only, and leave out the ranks that have ended without one.
  kMin,
  kMax,
  kProduct,
  // These three work on the bits of integers.
  kAnd,
  kOr,
  kXor,
};

// The reduction must not be kNone.
constexpr kernels::Folding FoldingOf(Reduction reduction) {
  static_assert(static_cast<int>(Reduction::kXor) - static_cast<int>(Reduction::kSum) ==
                static_cast<int>(kernels::Folding::kXor));
  return static_cast<kernels::Folding>(static_cast<int>(std::max(reduction, Reduction::kSum)) -
                                       static_cast<int>(Reduction::kSum));
}

// A ChunkOp says what a job's chunk is for. The engine only compares the values.
enum class ChunkOp : uint8_t {
  kStep,       // Up: gradients. Down: the parameters after the optimizer's step.
  kMean,       // An all-reduce. In an auxiliary round, the shard holds the mean for kStepHeld.
  kBroadcast,  // One worker's value, which the shard keeps and sends to all.
  kStore,      // Up: one worker's value, which the shard keeps. Down: the kept value.
  // These two step with a gradient that all workers have alike. They come down as kStep.
  kStepShared,  // Up: that gradient, which no codec touches.
  kStepHeld,    // Up: nothing. It is the mean that the shard holds, times the terms' scale.
  // The rest have a lane of their own. Two have a table for their `value`; see net/wire/rows.h.
  kRows,        // Up: one worker's gradients.
  kLookup,      // In no round. Up: keys. Down: their rows, for the one worker in `ranks`.
  kState,       // Likewise, for any of the shard's state. See net/wire/state_request.h.
  kLastOnTree,  // In no job. It is the last of one collective's chunks on its tree.
};

constexpr bool IsAgreedStep(ChunkOp op) {
  return op == ChunkOp::kStepShared || op == ChunkOp::kStepHeld;
}

// Whether all workers' copies of a chunk are averaged, or a single worker sends it.
constexpr bool IsAveraged(ChunkOp op) {
  return op == ChunkOp::kStep || op == ChunkOp::kMean || IsAgreedStep(op);
}

// Returns the verb for what a rank does that sends such a chunk, for error messages.
constexpr std::string_view Verb(ChunkOp op) {
  switch (op) {
    case ChunkOp::kStep:
    case ChunkOp::kStepShared:
      return "pushes";
    case ChunkOp::kStepHeld:
      return "steps";
    case ChunkOp::kMean:
      return "all-reduces";
    case ChunkOp::kBroadcast:
      return "broadcasts";
    default:
      return "stores";
  }
}

constexpr Reduction ReductionOf(ChunkOp op) {
  return IsAveraged(op) ? Reduction::kMean : Reduction::kNone;
}

struct FrameHeader {
  static constexpr uint16_t kMagic = 0x59ba;

  uint16_t magic = kMagic;
  uint8_t version = kProtocolVersion;
  FrameType type = FrameType::kHello;
  ChunkOp op = ChunkOp::kStep;
  kernels::ElementType element_type = kernels::ElementType::kFloat32;
  uint16_t rank_runs = 0;      // Frame::WireHeader fills this in.
  uint32_t payload_bytes = 0;  // Frame::WireHeader fills this in too.
  uint32_t stream = 0;         // The parent chooses a number that is unique in the connection.
  union {
    uint64_t round = 0;
    uint64_t position;  // A frame that is in no round has this instead, such as a byte's offset.
  };
  uint32_t value = 0;
  uint8_t lane = 0;  // A higher lane overtakes a lower one. Each has credits of its own.
  union {
    // If `ahead` is not 0, a worker has sent this kUp or kEnd ahead of its round's terms. It counts
    // only if those repeat the last round's.
    uint8_t ahead = 0;
    // A kData frame costs at least 2 to this power in credit, since a few bytes may cause much
    // work.
    uint8_t min_cost_log2;
  };
  Reduction reduction = Reduction::kNone;
  // If `sealed` is not 0, the payload lies in pages that its sender has lent, and a seal follows
  // it. See net/transport/lent_pages.h.
  uint8_t sealed = 0;
  uint32_t sequence = 0;  // The connection sets this, since its flows may deliver out of order.
  // If `slot` is not 0, the payload does not follow, but is in the sender's outbox at `slot` - 1.
  uint8_t slot = 0;
  kernels::Codec codec = kernels::Codec::kDense;
  union {
    // An update has its kind here. Rows have the frame's number among their worker's.
    uint16_t kind = 0;
    uint16_t root;  // A broadcast's chunk has its sender's rank here, on its way down.
  };
};
static_assert(kMaxWorkers - 1 <= UINT16_MAX);
static_assert(sizeof(FrameHeader) == 40);

// Checks everything that can be told from a received header alone.
absl::Status Validate(const FrameHeader& header);

// Barriers are told apart by the rounds that were ended before them, and then by their order, so
// that a worker who joins late needs to know only the round.
struct BarrierMark {
  uint64_t rounds = 0;
  uint32_t count = 0;

  // A worker waits at this mark for the others' end while the scheduler is away.
  static constexpr BarrierMark JobOver() { return {UINT64_MAX, 0}; }
  static BarrierMark Of(const FrameHeader& header) { return {header.round, header.value}; }
  FrameHeader In(FrameType type) const { return {.type = type, .round = rounds, .value = count}; }
  auto operator<=>(const BarrierMark&) const = default;
};

struct Frame {
  FrameHeader header;
  IndexSet ranks;
  memory::Payload payload;

  bool carries_tensor() const {
    return header.type == FrameType::kUp || header.type == FrameType::kDown ||
           header.type == FrameType::kData || header.type == FrameType::kRequest;
  }

  // Whether the frame keeps its place among the chunks of its lane.
  bool follows_chunks() const {
    return carries_tensor() || header.type == FrameType::kEnd || header.type == FrameType::kFinish;
  }

  // Whether its sender's caller waits for the pages that were lent with it, and before it.
  bool returns_lent_pages() const {
    return header.type == FrameType::kFinish || header.op == ChunkOp::kLastOnTree;
  }

  // Whether a frame that goes down has a destination among these ranks.
  bool IsForAnyOf(const IndexSet& below) const { return ranks.empty() || ranks.Intersects(below); }
  size_t wire_bytes() const { return sizeof header + ranks.Encoded().size() + payload.size(); }

  FrameHeader WireHeader() const {
    FrameHeader wire = header;
    wire.rank_runs = static_cast<uint16_t>(ranks.runs().size());
    wire.payload_bytes = static_cast<uint32_t>(payload.size());
    return wire;
  }
};

// Returns the error for a peer that has broken the protocol.
absl::Status ProtocolError(std::string_view what);

}  // namespace banyan::net
