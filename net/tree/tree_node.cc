#include "net/tree/tree_node.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "net/wire/round_terms.h"

namespace banyan {
namespace {

bool IsRoot(const TreePart& part) { return part.parent_label.empty(); }

std::optional<Port> HomePort(const TreePart& part) {
  if (IsRoot(part)) return kParentPort;
  if (part.rank) return part.children.size() + 1;
  return std::nullopt;
}

Combiner::Options CombinerOptions(const TreePart& part) {
  // A shard sums in float32 itself, which spares half precision one rounding.
  Combiner::Options options{.combine = part.combine && !IsRoot(part),
                            .window_bytes = part.window_bytes,
                            .patience = part.patience};
  for (const TreePart::Child& child : part.children) options.children.push_back(child.ranks);
  if (part.rank) options.children.push_back(IndexSet::Of(*part.rank));
  return options;
}

// Whether a frame must keep its place among the chunks.
bool FollowsChunks(const Frame& frame) {
  return frame.carries_tensor() || frame.header.type == FrameType::kEnd ||
         frame.header.type == FrameType::kFinish;
}

}  // namespace

TreeNode::TreeNode(const TreePart& part, BufferPool& pool, Outlet& outlet)
    : outlet_(outlet),
      home_(HomePort(part)),
      ports_(1 + part.children.size() + (part.rank ? 1 : 0)),
      planned_rate_(part.paced ? std::optional(part.rate) : std::nullopt),
      window_bytes_(part.window_bytes),
      combine_(part.combine),
      done_(ports_ - 1),
      barriers_(ports_ - 1),
      combiner_(CombinerOptions(part), pool),
      to_parent_(part.window_bytes),
      from_parent_(part.window_bytes),
      children_(part.children.size(), Child{SendWindow(part.window_bytes)}) {}

absl::Status TreeNode::Receive(Port port, Frame frame) {
  if (port == kParentPort) {
    if (!from_parent_.Admit(CreditCost(frame))) return ProtocolError("a chunk came without credit");
    return FromParent(std::move(frame));
  }
  if (!combiner_.Admit(port - 1, frame)) return ProtocolError("a chunk came without credit");
  return FromChild(port - 1, std::move(frame));
}

void TreeNode::Submit(Frame frame) {
  (FollowsChunks(frame) ? submitted_chunks_ : submitted_control_).push_back(std::move(frame));
}

absl::Status TreeNode::FromParent(Frame frame) {
  switch (frame.header.type) {
    case FrameType::kCredit:
      to_parent_.Refund(frame.header.value);
      return absl::OkStatus();
    case FrameType::kStart:
      return OnStart(kParentPort, frame);
    case FrameType::kResume:
      for (Port port = 1; port < ports_; ++port) outlet_.Emit(port, frame);
      return absl::OkStatus();
    case FrameType::kDown:
    case FrameType::kFinish:
      BANYAN_RETURN_IF_ERROR(CheckInRound(frame));
      if (home_ && *home_ != kParentPort) outlet_.Emit(*home_, frame);
      downward_.push_back(std::move(frame));
      return absl::OkStatus();
    default:
      return ProtocolError("a parent sent a frame that only goes upward");
  }
}

absl::Status TreeNode::FromChild(size_t child, Frame frame) {
  switch (frame.header.type) {
    case FrameType::kCredit:
      children_[child].window.Refund(frame.header.value);
      return absl::OkStatus();
    case FrameType::kStart:
      return OnStart(child + 1, frame);
    case FrameType::kBegin:
      return OnBegin(std::move(frame));
    case FrameType::kDone:
    case FrameType::kBarrier: {
      Tally& tally = frame.header.type == FrameType::kDone ? done_ : barriers_;
      if (const std::optional<uint64_t> least = tally.Report(child, frame.header.round)) {
        frame.header.round = *least;
        outlet_.Emit(kParentPort, std::move(frame));
      }
      return absl::OkStatus();
    }
    case FrameType::kUp:
    case FrameType::kEnd:
      BANYAN_RETURN_IF_ERROR(CheckInRound(frame));
      return combiner_.Add(child, std::move(frame));
    default:
      return ProtocolError("a child sent a frame that only goes downward");
  }
}

// Flooding puts a round's terms ahead of its first chunk on every hop, in both directions.
absl::Status TreeNode::OnStart(Port from, const Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(const RoundTerms terms, RoundTerms::DecodeStart(frame.payload.view()));
  const Stage stage{frame.header.round, terms.upward};
  if (stage <= started_) return absl::OkStatus();
  if (BufferPool::Footprint(terms.chunk_bytes) * kChunksPerWindow > window_bytes_) {
    return ProtocolError("a round's chunks are too large for its windows");
  }
  if (!started_ || started_->first != stage.first) combiner_.StartRound();
  started_ = stage;
  if (planned_rate_) {
    down_rate_ = *planned_rate_ * terms.share;
    up_rate_ = *down_rate_ * (combine_ ? 1 : combiner_.ranks().size());
  }
  for (Port port = 0; port < ports_; ++port) {
    if (port != from) outlet_.Emit(port, frame);
  }
  return absl::OkStatus();
}

absl::Status TreeNode::OnBegin(Frame frame) {
  BANYAN_ASSIGN_OR_RETURN(const RoundTerms terms, RoundTerms::Decode(frame.payload.view()));
  const Stage stage{frame.header.round, terms.upward};
  if (stage <= begun_ || stage <= started_) return absl::OkStatus();
  begun_ = stage;
  outlet_.Emit(kParentPort, std::move(frame));
  return absl::OkStatus();
}

absl::Status TreeNode::CheckInRound(const Frame& frame) const {
  if (started_ && started_->first == frame.header.round) return absl::OkStatus();
  return ProtocolError(absl::StrCat("a frame of round ", frame.header.round, " is out of turn"));
}

absl::Status TreeNode::TakeSubmitted() {
  if (!home_) return absl::OkStatus();
  const Port home = *home_;
  const auto take = [&](std::deque<Frame>& queue) {
    Frame frame = std::move(queue.front());
    queue.pop_front();
    return home == kParentPort ? FromParent(std::move(frame))
                               : FromChild(home - 1, std::move(frame));
  };
  while (!submitted_control_.empty()) BANYAN_RETURN_IF_ERROR(take(submitted_control_));
  while (!submitted_chunks_.empty() &&
         (home == kParentPort || combiner_.Admit(home - 1, submitted_chunks_.front()))) {
    BANYAN_RETURN_IF_ERROR(take(submitted_chunks_));
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> TreeNode::Pump(absl::Time now) {
  absl::Time wake;
  bool again = false;
  do {
    BANYAN_RETURN_IF_ERROR(TakeSubmitted());
    wake = PumpUp(now);
    again = false;
    for (Port port = 1; port < ports_; ++port) {
      const uint64_t credit = combiner_.TakeCredit(port - 1);
      if (port == home_) {
        again = credit > 0;
      } else {
        ReturnCredit(port, credit);
      }
    }
  } while (again);
  // A shard answers the chunks that PumpUp gave it at once.
  if (home_ == kParentPort) BANYAN_RETURN_IF_ERROR(TakeSubmitted());
  return std::min(wake, PumpDown(now));
}

absl::Time TreeNode::PumpUp(absl::Time now) {
  const absl::Time unblock_at = combiner_.Unblock(now);
  while (const std::optional<uint64_t> cost = combiner_.NextCost()) {
    if (home_ == kParentPort) {
      outlet_.Emit(kParentPort, combiner_.TakeNext());
      continue;
    }
    if (const absl::Time ready = to_parent_.ReadyAt(*cost); ready > now) {
      return std::min(unblock_at, ready);
    }
    Frame frame = combiner_.TakeNext();
    to_parent_.Spend(frame, up_rate_, now);
    outlet_.Emit(kParentPort, std::move(frame));
  }
  return unblock_at;
}

absl::Time TreeNode::PumpDown(absl::Time now) {
  if (downward_.empty()) return absl::InfiniteFuture();
  absl::Time wake = absl::InfiniteFuture();
  const uint64_t end = first_downward_ + downward_.size();
  uint64_t slowest = end;
  for (size_t index = 0; index < children_.size(); ++index) {
    Child& child = children_[index];
    for (; child.next < end; ++child.next) {
      const Frame& frame = downward_[child.next - first_downward_];
      if (const absl::Time ready = child.window.ReadyAt(CreditCost(frame)); ready > now) {
        wake = std::min(wake, ready);
        break;
      }
      child.window.Spend(frame, down_rate_, now);
      outlet_.Emit(index + 1, frame);
    }
    slowest = std::min(slowest, child.next);
  }
  for (; first_downward_ < slowest; ++first_downward_) {
    if (home_ != kParentPort) from_parent_.Free(CreditCost(downward_.front()));
    downward_.pop_front();
  }
  ReturnCredit(kParentPort, from_parent_.TakeCredit());
  return wake;
}

void TreeNode::ReturnCredit(Port port, uint64_t bytes) {
  if (bytes == 0) return;
  outlet_.Emit(port, {{.type = FrameType::kCredit, .value = static_cast<uint32_t>(bytes)}});
}

}  // namespace banyan
