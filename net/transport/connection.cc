#include "net/transport/connection.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace banyan::net {
namespace {

// On a fast link, a whole window drains between two of the transport's ticks.
constexpr uint64_t kBytesInSample = 2 * kMiB;

}  // namespace

Connection::Connection(Flow::Context& context, Transport::Observer& observer, Terms terms,
                       std::function<void(const Terms&)> on_gone)
    : context_(context),
      observer_(observer),
      terms_(std::move(terms)),
      on_gone_(std::move(on_gone)),
      grace_(context.loop.io()) {}

void Connection::Dial(Attempt attempt) {
  attempt_ = std::move(attempt);
  terms_.flows = attempt_.channels.size();
  flows_.clear();
  ended_ = 0;
  unopened_ = absl::OkStatus();
  for (std::shared_ptr<Channel>& channel : std::exchange(attempt_.channels, {})) {
    flows_.push_back(
        {std::make_shared<Flow>(context_, *this, std::move(channel), Handshake::Side::kDialer),
         is_rdma() && flows_.size() % 2 == 1});
    flows_.back().flow->Start(attempt_.timeout);
  }
}

absl::Status Connection::Join(Flow& flow, bool for_dialer) {
  if (state_ == State::kClosing) return PeerClosed();
  if (flows_.size() == terms_.flows) return ProtocolError("a connection has too many flows");
  flow.set_owner(*this);
  flows_.push_back({flow.shared_from_this(), for_dialer});
  return absl::OkStatus();
}

void Connection::OnAuthenticated(Flow& flow) {
  state_ = std::max(state_, State::kOpen);
  attempt_.carrier.round_trip = flow.round_trip();
  WarnOfIdleRails();
  const uint16_t for_dialer = is_rdma() && !StateOf(flow).for_peer ? 1 : 0;
  flow.Send({{.type = FrameType::kJoin, .value = terms_.flows, .kind = for_dialer},
             {},
             context_.pool.Copy(terms_.name)});
  while (!unsent_.empty()) flow.Send(unsent_.Pop());
}

bool Connection::Send(Frame frame) {
  if (state_ >= State::kBreaking) return false;
  frame.header.sequence = sent_++;
  Flow* flow = LeastBusy();
  if (flow == nullptr) {
    unsent_.Push(std::move(frame));
    return false;
  }
  unsampled_bytes_ += frame.payload.size();
  const bool finishes = frame.header.type == FrameType::kFinish;
  flow->Send(std::move(frame));
  // The flow that brought the peer's chunks may have nothing else to carry back.
  if (finishes) Acknowledge(flow);
  return !std::exchange(flush_due_, true);
}

Connection::FlowState& Connection::StateOf(const Flow& flow) {
  return *std::ranges::find(flows_, &flow, [](const FlowState& each) { return each.flow.get(); });
}

Flow* Connection::LeastBusy() const {
  Flow* best = nullptr;
  size_t least = SIZE_MAX;
  for (size_t index = 0; index < flows_.size(); ++index) {
    const FlowState& each = flows_[index];
    if (!each.flow->open()) continue;
    const size_t backlog = each.for_peer || meter_.Avoids(index) ? SIZE_MAX - 1
                           : flows_.size() == 1                  ? 0
                                                                 : each.flow->Backlog();
    if (backlog < least) best = each.flow.get();
    least = std::min(least, backlog);
    if (least == 0) break;
  }
  return best;
}

bool Connection::Reaches(const memory::Payload& memory) const {
  return LeastBusy() != nullptr && std::ranges::all_of(flows_, [&](const FlowState& each) {
           return !each.flow->open() || each.flow->Reaches(memory);
         });
}

// A flow that is ahead of the others brings the next frame no nearer.
uint64_t Connection::Progress() const {
  if (state_ == State::kDialing) return 0;
  uint64_t progress = delivered_;
  for (const FlowState& each : flows_) {
    if (each.early.empty()) progress += each.flow->bytes_arrived();
  }
  return progress;
}

bool Connection::Sample(absl::Time now) {
  unsampled_bytes_ = 0;
  std::array<std::optional<OutflowMeter::Reading>, 2 * kMaxFlows> readings;
  absl::Duration round_trip = absl::InfiniteDuration();
  for (size_t index = 0; index < flows_.size(); ++index) {
    Flow& flow = *flows_[index].flow;
    if (!flow.open() || !flow.over_tcp()) continue;
    readings[index] = flow.ReadOutflow();
    round_trip = std::min(round_trip, flow.round_trip());
  }
  meter_.Sample(std::span(readings).first(flows_.size()), round_trip, now);
  return meter_.waiting();
}

Outflow Connection::outflow() const {
  Outflow outflow = meter_.outflow();
  for (const FlowState& each : flows_) outflow.backlog_bytes += each.flow->bytes_queued();
  return outflow;
}

void Connection::Flush() {
  flush_due_ = false;
  if (unsampled_bytes_ >= kBytesInSample) Sample(MonotonicNow());
  for (const FlowState& each : flows_) each.flow->Flush();
}

memory::Payload Connection::Place(const FrameHeader& header) {
  return observer_.Place(terms_.id, header);
}

absl::Status Connection::Take(Flow& flow, Frame frame) {
  if (frame.header.sequence - delivered_ > INT32_MAX) return ProtocolError("a frame came twice");
  StateOf(flow).early.Push(std::move(frame));
  DeliverInOrder();
  return absl::OkStatus();
}

// The senders' credits bound what waits here.
void Connection::DeliverInOrder() {
  const auto is_next = [&](const FlowState& each) {
    return !each.early.empty() && each.early.front().header.sequence == delivered_;
  };
  const std::shared_ptr<Connection> alive = shared_from_this();
  for (auto next = std::ranges::find_if(flows_, is_next); next != flows_.end();
       next = std::ranges::find_if(flows_, is_next)) {
    ++delivered_;
    Frame frame = next->early.Pop();
    if (frame.returns_lent_pages()) Acknowledge(nullptr);
    observer_.OnFrame(terms_.id, std::move(frame));
  }
}

void Connection::Acknowledge(const Flow* except) {
  for (const FlowState& each : flows_) {
    if (each.flow.get() != except) each.flow->Acknowledge();
  }
}

void Connection::OnEnded(Flow& flow, const absl::Status& cause) {
  if (++ended_ == (state_ == State::kClosing ? flows_.size() : terms_.flows)) {
    return state_ != State::kDialing || !attempt_.fall_back
               ? Break(broken_by_.ok() ? cause : broken_by_)
               : Dial(attempt_.fall_back(cause));
  }
  if (state_ == State::kClosing) return;
  // The others can do without one that never opened.
  if (!flow.authenticated()) {
    unopened_ = cause;
    return WarnOfIdleRails();
  }
  if (std::exchange(state_, State::kBreaking) == State::kBreaking) return;
  broken_by_ = cause;
  // The other flows may still bring frames that the peer sent before it closed.
  grace_.expires_after(absl::ToChronoNanoseconds(kLinger));
  grace_.async_wait([self = shared_from_this(), cause](const asio::error_code& cancelled) {
    if (!cancelled && self->state_ != State::kClosing) self->Break(cause);
  });
}

void Connection::WarnOfIdleRails() {
  if (state_ == State::kDialing || unopened_.ok() || !attempt_.has_rails) return;
  context_.warnings.Add(absl::StrCat("the hop to ", attempt_.peer,
                                     " does without some of its cards: ", unopened_.message()));
}

void Connection::Break(const absl::Status& cause) {
  const std::shared_ptr<Connection> alive = shared_from_this();
  const bool observed = state_ != State::kClosing;
  Drop();
  if (observed) observer_.OnBroken(terms_.id, cause);
}

void Connection::Close() {
  if (std::exchange(state_, State::kClosing) == State::kClosing) return;
  unsent_.Clear();
  for (FlowState& each : flows_) {
    each.early.Clear();
    each.flow->open() ? each.flow->Close() : each.flow->Drop();
  }
  ended_ = std::ranges::count_if(flows_, [](const FlowState& each) { return each.flow->gone(); });
  if (ended_ == flows_.size()) Drop();
}

void Connection::Drop() {
  const std::shared_ptr<Connection> alive = shared_from_this();
  state_ = State::kClosing;
  grace_.cancel();
  unsent_.Clear();
  for (FlowState& each : flows_) {
    each.early.Clear();
    each.flow->Drop();
  }
  on_gone_(terms_);
}

}  // namespace banyan::net
