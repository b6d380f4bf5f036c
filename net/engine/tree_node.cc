#include "net/engine/tree_node.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "base/status.h"
#include "net/wire/bytes.h"
#include "net/wire/round_terms.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kRootPatience = absl::Milliseconds(20);

std::optional<Port> ClientPort(const TreePart& part) {
  if (part.is_root()) return kParentPort;
  if (part.rank) return part.children.size() + 1;
  return std::nullopt;
}

Combiner::Options CombinerOptions(const TreePart& part) {
  // The root's node keeps its children in step, so that their copies are added in one pass while
  // they are in the cache. An incomplete sum crosses no link from there, so it is not worth a long
  // wait.
  Combiner::Options options{
      .combine = part.combine,
      .may_round = !part.is_root(),
      .window_bytes = part.window_bytes,
      .patience = part.is_root() ? std::min(part.patience, kRootPatience) : part.patience};
  for (const TreePart::Child& child : part.children) options.children.push_back(child.ranks);
  if (part.rank) options.children.push_back(IndexSet::Of(*part.rank));
  return options;
}

}  // namespace

TreeNode::TreeNode(const TreePart& part, memory::BufferPool& pool, compress::Encoder& encoder,
                   Outlet& outlet)
    : outlet_(outlet),
      pool_(pool),
      client_(ClientPort(part)),
      rank_(part.rank),
      ports_(1 + part.children.size() + (part.rank ? 1 : 0)),
      planned_rate_(part.paced ? std::optional(part.rate) : std::nullopt),
      window_bytes_(part.window_bytes),
      combine_(part.combine),
      multicasts_(!part.multicasts.empty()),
      done_(ports_ - 1),
      barriers_(ports_ - 1),
      pacers_(ports_) {
  for (const TreePart::Child& child : part.children) branches_.push_back({child.ranks});
  lanes_.reserve(part.lanes);
  for (uint32_t number = 0; number < part.lanes; ++number) {
    lanes_.push_back(
        {.number = static_cast<uint8_t>(number),
         .booked = number < part.booked_lanes(),
         .combiner = Combiner(CombinerOptions(part), pool, encoder),
         .to_parent = SendWindow(window_bytes_),
         .from_parent = ReceiveWindow(window_bytes_),
         .children = std::vector(part.children.size(), Child{SendWindow(window_bytes_)})});
  }
  // Where a multicast starts here, its first child stands for all its receivers.
  std::vector<bool> has_child(part.multicasts.size());
  for (size_t child = 0; child < part.children.size(); ++child) {
    const std::optional<uint32_t>& multicast = part.children[child].multicast;
    if (!multicast) continue;
    for (Lane& lane : lanes_ | std::views::take(part.booked_lanes()))
      lane.children[child].copied =
          has_child[*multicast] || !part.multicasts[*multicast].starts_here();
    has_child[*multicast] = true;
  }
}

absl::Status TreeNode::Receive(Port port, Frame frame) {
  if (frame.header.lane >= lanes_.size()) return ProtocolError("a frame came in an unknown lane");
  Lane& lane = lanes_[frame.header.lane];
  const bool admitted = port == kParentPort ? lane.from_parent.Admit(CreditCost(frame))
                                            : lane.combiner.Admit(port - 1, frame);
  if (!admitted) return ProtocolError("a chunk came without credit");
  return port == kParentPort ? FromParent(std::move(frame)) : FromChild(port - 1, std::move(frame));
}

void TreeNode::Submit(Frame frame) {
  memory::RingQueue<Frame>& queue =
      frame.follows_chunks() ? lanes_.at(frame.header.lane).submitted : submitted_control_;
  queue.Push(std::move(frame));
}

absl::Status TreeNode::FromParent(Frame frame) {
  Lane& lane = lanes_[frame.header.lane];
  switch (frame.header.type) {
    case FrameType::kCredit:
      lane.to_parent.Refund(frame.header.value);
      return absl::OkStatus();
    case FrameType::kStart:
      return OnStart(kParentPort, frame);
    case FrameType::kRate:
      return OnRate(frame);
    case FrameType::kResume:
      for (Port port = 1; port < ports_; ++port) outlet_.Emit(port, frame);
      return absl::OkStatus();
    case FrameType::kDown:
    case FrameType::kFinish:
      BANYAN_RETURN_IF_ERROR(CheckInRound(frame));
      [[fallthrough]];
    case FrameType::kData:
      // A switch copies every datagram to all receivers.
      if (multicasts_ && lane.booked && !frame.ranks.empty())
        return ProtocolError("a chunk with destinations is in a lane that is multicast");
      if (rank_ && (frame.ranks.empty() || frame.ranks.Contains(*rank_)))
        outlet_.Emit(ports_ - 1, frame);
      lane.downward.Push(std::move(frame));
      return absl::OkStatus();
    default:
      return ProtocolError("a parent sent a frame that only goes upward");
  }
}

absl::Status TreeNode::FromChild(size_t child, Frame frame) {
  Lane& lane = lanes_[frame.header.lane];
  switch (frame.header.type) {
    case FrameType::kCredit:
      lane.children[child].window.Refund(frame.header.value);
      return absl::OkStatus();
    case FrameType::kStart:
      return OnStart(child + 1, frame);
    case FrameType::kBegin:
      return OnBegin(std::move(frame));
    case FrameType::kDone:
      return OnDone(child, std::move(frame));
    case FrameType::kBarrier:
      if (const auto least = barriers_.Report(child, BarrierMark::Of(frame.header))) {
        outlet_.Emit(kParentPort, {least->In(FrameType::kBarrier)});
      }
      return absl::OkStatus();
    case FrameType::kAck:
      outlet_.Emit(kParentPort, std::move(frame));
      return absl::OkStatus();
    case FrameType::kUp:
    case FrameType::kEnd:
      if (frame.header.ahead != 0) return OnAhead(child, std::move(frame));
      BANYAN_RETURN_IF_ERROR(CheckInRound(frame));
      [[fallthrough]];
    case FrameType::kRequest:
      if (watched_rate_ && child < branches_.size())
        branches_[child].up.OnMoved(frame, *watched_rate_);
      return lane.combiner.Add(child, std::move(frame));
    default:
      return ProtocolError("a child sent a frame that only goes downward");
  }
}

// A frame that was sent ahead crosses one hop at most before the terms have come, since the nodes
// above may still be in the last round.
absl::Status TreeNode::OnAhead(size_t child, Frame frame) {
  Lane& lane = lanes_[frame.header.lane];
  const uint64_t round = frame.header.round;
  if (started_ && started_->first >= round) {
    frame.header.ahead = 0;
    if (repeats_) return FromChild(child, std::move(frame));
    lane.combiner.Discard(child, frame);
  } else if (branches_.empty() && client_ != kParentPort) {
    if (std::exchange(passed_ahead_, round) != round) StartSums({});
    return lane.combiner.Add(child, std::move(frame));
  } else {
    lane.ahead.Push({child, std::move(frame)});
  }
  return absl::OkStatus();
}

void TreeNode::StartSums(const RoundTerms& terms) {
  for (Lane& lane : lanes_) lane.combiner.StartRound(terms);
  for (Pacer& pacer : pacers_) pacer.StartRound();
}

void TreeNode::SetShare(double share) {
  has_rate_ = true;
  if (!planned_rate_) return;
  down_rate_ = *planned_rate_ * share;
  up_rate_ = *down_rate_ * (combine_ ? 1 : lanes_.front().combiner.ranks().size());
}

// Flooding puts a round's terms ahead of its first chunk on every hop, in both directions.
absl::Status TreeNode::OnStart(Port from, const Frame& frame) {
  BANYAN_ASSIGN_OR_RETURN(const RoundTerms terms, RoundTerms::DecodeStart(frame.payload.view()));
  const std::pair stage{frame.header.round, terms.revision};
  if (stage <= started_) return absl::OkStatus();
  if (memory::BufferPool::Footprint(terms.chunks.max_bytes) * kChunksPerWindow > window_bytes_) {
    return ProtocolError("a round's chunks are too large for its windows");
  }
  const bool under_way = (started_ && started_->first == stage.first) ||
                         (terms.repeats && passed_ahead_ == stage.first);
  if (!under_way) StartSums(terms);
  started_ = stage;
  repeats_ = terms.repeats;
  begun_ = std::max(begun_, std::optional(std::pair(frame.header.round, terms.upward)));
  SetShare(terms.share);
  watched_rate_ = terms.need == Need::kValues ? down_rate_ : std::nullopt;
  for (Port port = 0; port < ports_; ++port) {
    if (port != from) outlet_.Emit(port, frame);
  }
  for (Lane& lane : lanes_) {
    for (size_t left = lane.ahead.size(); left > 0; --left) {
      auto [child, held] = lane.ahead.Pop();
      BANYAN_RETURN_IF_ERROR(OnAhead(child, std::move(held)));
    }
  }
  return absl::OkStatus();
}

absl::Status TreeNode::OnRate(const Frame& frame) {
  std::string_view bytes = frame.payload.view();
  double share = 0;
  if (!TakeBytes(bytes, share) || !std::isfinite(share) || share <= 0)
    return ProtocolError("a rate is out of range");
  SetShare(share);
  for (Port port = 1; port <= branches_.size(); ++port) outlet_.Emit(port, frame);
  return absl::OkStatus();
}

absl::Status TreeNode::OnBegin(Frame frame) {
  BANYAN_ASSIGN_OR_RETURN(const RoundTerms terms, RoundTerms::Decode(frame.payload.view()));
  const std::pair stage{frame.header.round, terms.upward};
  if (!terms.offer) {
    if (stage <= begun_) return absl::OkStatus();
    begun_ = stage;
  }
  outlet_.Emit(kParentPort, std::move(frame));
  return absl::OkStatus();
}

absl::Status TreeNode::OnDone(size_t child, Frame frame) {
  BANYAN_ASSIGN_OR_RETURN(const RoundReport below, RoundReport::Decode(frame.payload.view()));
  report_below_.Merge(below);
  const std::optional<uint64_t> least = done_.Report(child, frame.header.round);
  if (!least) return absl::OkStatus();
  RoundReport report = std::exchange(report_below_, {});
  report.cost.AddStage(outlet_.MeasuredCost(), ports_ - (client_ ? 1 : 0));
  frame.header.round = *least;
  frame.payload = pool_.Copy(report.Encoded());
  outlet_.Emit(kParentPort, std::move(frame));
  return absl::OkStatus();
}

bool TreeNode::HasStarted(const Frame& frame) const {
  if (frame.header.type == FrameType::kData) return has_rate_;
  return started_ && frame.header.round <= started_->first;
}

absl::Status TreeNode::CheckInRound(const Frame& frame) const {
  if (started_ && started_->first == frame.header.round) return absl::OkStatus();
  return ProtocolError(absl::StrCat("a frame of round ", frame.header.round, " is out of turn"));
}

absl::Status TreeNode::TakeSubmitted(memory::RingQueue<Frame>& queue) {
  const Port client = client_.value_or(kParentPort);
  while (!queue.empty()) {
    if (client == kParentPort) {
      BANYAN_RETURN_IF_ERROR(FromParent(queue.Pop()));
      continue;
    }
    if (!lanes_[queue.front().header.lane].combiner.Admit(client - 1, queue.front())) break;
    BANYAN_RETURN_IF_ERROR(FromChild(client - 1, queue.Pop()));
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> TreeNode::Pump(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  BANYAN_RETURN_IF_ERROR(TakeSubmitted(submitted_control_));
  for (Lane& lane : lanes_ | std::views::reverse) {
    BANYAN_ASSIGN_OR_RETURN(const absl::Time up, PumpUp(lane, now));
    // The root's client answers the chunks that PumpUp gave it at once.
    if (client_ == kParentPort) BANYAN_RETURN_IF_ERROR(TakeSubmitted(lane.submitted));
    wake = std::min({wake, up, PumpDown(lane, now)});
  }
  if (watched_rate_) WatchLag(now);
  return wake;
}

// A child that forwards for others is slow upward whenever any of them is, so it is not blamed.
void TreeNode::WatchLag(absl::Time now) {
  for (size_t child = 0; child < branches_.size(); ++child) {
    Branch& branch = branches_[child];
    bool up = false;
    bool down = false;
    for (const Lane& lane : lanes_) {
      up |= branch.ranks.size() == 1 && lane.combiner.WaitsFor(child);
      down |= HoldsUpFanOut(lane, child);
    }
    const bool lags_up = branch.up.Update(up, now);
    if (branch.down.Update(down, now) || lags_up) outlet_.OnLagging(child + 1);
  }
}

// A hop that is slower than a sibling's, or than the one above it, is at fault itself.
bool TreeNode::HoldsUpFanOut(const Lane& lane, size_t child) const {
  const auto blocked = [&](const Child& each) {
    const uint64_t index = each.next - lane.first_downward;
    return index < lane.downward.size() && !each.window.Covers(CreditCost(lane.downward[index]));
  };
  if (!blocked(lane.children[child])) return false;
  return lane.children.size() == 1 ? client_ != kParentPort
                                   : !std::ranges::all_of(lane.children, blocked);
}

absl::StatusOr<absl::Time> TreeNode::PumpUp(Lane& lane, absl::Time now) {
  while (true) {
    BANYAN_RETURN_IF_ERROR(TakeSubmitted(lane.submitted));
    const absl::Time wake = SendUp(lane, now);
    bool client_has_credit = false;
    for (Port port = 1; port < ports_; ++port) {
      const uint64_t credit = lane.combiner.TakeCredit(port - 1);
      if (port == client_) {
        client_has_credit = credit > 0;
      } else {
        ReturnCredit(port, lane, credit);
      }
    }
    if (!client_has_credit) return wake;
  }
}

absl::Time TreeNode::SendUp(Lane& lane, absl::Time now) {
  const absl::Time unblock_at = lane.combiner.Unblock(now);
  Pacer& pacer = pacers_[kParentPort];
  while (const std::optional<uint64_t> cost = lane.combiner.NextCost()) {
    if (client_ == kParentPort) {
      if (const absl::Time ready = outlet_.ClientReadyAt(now); ready > now) return ready;
      outlet_.Emit(kParentPort, lane.combiner.TakeNext());
      continue;
    }
    if (const absl::Time ready = lane.to_parent.ReadyAt(*cost, pacer); ready > now) {
      return std::min(unblock_at, ready);
    }
    Frame frame = lane.combiner.TakeNext();
    lane.to_parent.Spend(frame);
    pacer.Spend(frame, lane.booked ? up_rate_ : std::nullopt, now);
    outlet_.Emit(kParentPort, std::move(frame));
  }
  return unblock_at;
}

absl::Time TreeNode::PumpDown(Lane& lane, absl::Time now) {
  if (lane.downward.empty()) return absl::InfiniteFuture();
  absl::Time wake = absl::InfiniteFuture();
  const uint64_t end = lane.first_downward + lane.downward.size();
  uint64_t slowest = end;
  for (Port port = 1; port <= lane.children.size(); ++port) {
    Child& child = lane.children[port - 1];
    if (child.copied) child.next = end;
    for (; child.next < end; ++child.next) {
      const Frame& frame = lane.downward[child.next - lane.first_downward];
      if (!frame.IsForAnyOf(branches_[port - 1].ranks)) continue;
      const absl::Time ready = child.window.ReadyAt(CreditCost(frame), pacers_[port]);
      if (ready > now) {
        wake = std::min(wake, ready);
        break;
      }
      child.window.Spend(frame);
      pacers_[port].Spend(frame, lane.booked ? down_rate_ : std::nullopt, now);
      if (watched_rate_) branches_[port - 1].down.OnMoved(frame, *watched_rate_);
      outlet_.Emit(port, frame);
    }
    slowest = std::min(slowest, child.next);
  }
  for (; lane.first_downward < slowest; ++lane.first_downward) {
    const Frame sent = lane.downward.Pop();
    lane.sent_down += CreditCost(sent);
    if (client_ != kParentPort) lane.from_parent.Free(CreditCost(sent));
  }
  ReturnCredit(kParentPort, lane, lane.from_parent.TakeCredit());
  return wake;
}

void TreeNode::ReturnCredit(Port port, const Lane& lane, uint64_t bytes) {
  if (bytes == 0) return;
  outlet_.Emit(
      port,
      {{.type = FrameType::kCredit, .value = static_cast<uint32_t>(bytes), .lane = lane.number}});
}

}  // namespace banyan::net
