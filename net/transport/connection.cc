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
  members_.clear();
  ended_ = 0;
  unopened_ = absl::OkStatus();
  for (std::shared_ptr<Channel>& channel : std::exchange(attempt_.channels, {})) {
    members_.push_back(
        {std::make_shared<Flow>(context_, *this, std::move(channel), Handshake::Side::kDialer),
         is_rdma() && members_.size() % 2 == 1});
    members_.back().flow->Start(attempt_.timeout);
  }
}

absl::Status Connection::Join(Flow& flow, bool for_dialer) {
  if (closing_) return PeerClosed();
  if (members_.size() == terms_.flows) return ProtocolError("a connection has too many flows");
  flow.set_owner(*this);
  members_.push_back({flow.shared_from_this(), for_dialer});
  return absl::OkStatus();
}

void Connection::OnAuthenticated(Flow& flow) {
  opened_ = true;
  attempt_.carrier.round_trip = flow.round_trip();
  WarnOfIdleRails();
  const uint16_t for_dialer = is_rdma() && !MemberOf(flow).for_peer ? 1 : 0;
  flow.Send({{.type = FrameType::kJoin, .value = terms_.flows, .kind = for_dialer},
             {},
             context_.pool.Copy(terms_.name)});
  while (!unsent_.empty()) flow.Send(unsent_.Pop());
}

bool Connection::Send(Frame frame) {
  if (closing_ || !breaking_.ok()) return false;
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

Connection::Member& Connection::MemberOf(const Flow& flow) {
  return *std::ranges::find(members_, &flow, [](const Member& each) { return each.flow.get(); });
}

Flow* Connection::LeastBusy() const {
  Flow* best = nullptr;
  size_t least = SIZE_MAX;
  for (size_t index = 0; index < members_.size(); ++index) {
    const Member& member = members_[index];
    if (!member.flow->open()) continue;
    const size_t backlog = member.for_peer || meter_.Avoids(index) ? SIZE_MAX - 1
                           : members_.size() == 1                  ? 0
                                                                   : member.flow->Backlog();
    if (backlog < least) best = member.flow.get();
    least = std::min(least, backlog);
    if (least == 0) break;
  }
  return best;
}

bool Connection::Reaches(const memory::Payload& memory) const {
  return LeastBusy() != nullptr && std::ranges::all_of(members_, [&](const Member& member) {
           return !member.flow->open() || member.flow->Reaches(memory);
         });
}

// A flow that is ahead of the others brings the next frame no nearer.
uint64_t Connection::Progress() const {
  if (terms_.dialed && !opened_) return 0;
  uint64_t progress = delivered_;
  for (const Member& member : members_) {
    if (member.early.empty()) progress += member.flow->bytes_arrived();
  }
  return progress;
}

bool Connection::Sample(absl::Time now) {
  unsampled_bytes_ = 0;
  std::array<std::optional<OutflowMeter::Reading>, 2 * kMaxFlows> readings;
  absl::Duration round_trip = absl::InfiniteDuration();
  for (size_t index = 0; index < members_.size(); ++index) {
    Flow& flow = *members_[index].flow;
    if (!flow.open() || !flow.over_tcp()) continue;
    readings[index] = flow.ReadOutflow();
    round_trip = std::min(round_trip, flow.round_trip());
  }
  meter_.Sample(std::span(readings).first(members_.size()), round_trip, now);
  return meter_.waiting();
}

Outflow Connection::outflow() const {
  Outflow outflow = meter_.outflow();
  for (const Member& member : members_) outflow.backlog_bytes += member.flow->bytes_queued();
  return outflow;
}

void Connection::Flush() {
  flush_due_ = false;
  if (unsampled_bytes_ >= kBytesInSample) Sample(MonotonicNow());
  for (const Member& member : members_) member.flow->Flush();
}

memory::Payload Connection::Place(const FrameHeader& header) {
  return observer_.Place(terms_.id, header);
}

absl::Status Connection::Take(Flow& flow, Frame frame) {
  if (frame.header.sequence - delivered_ > INT32_MAX) return ProtocolError("a frame came twice");
  MemberOf(flow).early.Push(std::move(frame));
  DeliverInOrder();
  return absl::OkStatus();
}

// The senders' credits bound what waits here.
void Connection::DeliverInOrder() {
  const auto is_next = [&](const Member& member) {
    return !member.early.empty() && member.early.front().header.sequence == delivered_;
  };
  const std::shared_ptr<Connection> alive = shared_from_this();
  for (auto next = std::ranges::find_if(members_, is_next); next != members_.end();
       next = std::ranges::find_if(members_, is_next)) {
    ++delivered_;
    Frame frame = next->early.Pop();
    if (frame.returns_lent_pages()) Acknowledge(nullptr);
    observer_.OnFrame(terms_.id, std::move(frame));
  }
}

void Connection::Acknowledge(const Flow* except) {
  for (const Member& member : members_) {
    if (member.flow.get() != except) member.flow->Acknowledge();
  }
}

void Connection::OnEnded(Flow& flow, const absl::Status& cause) {
  if (++ended_ == (closing_ ? members_.size() : terms_.flows)) {
    return opened_ || closing_ || !attempt_.fall_back ? Break(breaking_.ok() ? cause : breaking_)
                                                      : Dial(attempt_.fall_back(cause));
  }
  if (closing_) return;
  // The others can do without one that never opened.
  if (!flow.authenticated()) {
    unopened_ = cause;
    return WarnOfIdleRails();
  }
  if (!breaking_.ok()) return;
  breaking_ = cause;
  // The other flows may still bring frames that the peer sent before it closed.
  grace_.expires_after(absl::ToChronoNanoseconds(kLinger));
  grace_.async_wait([self = shared_from_this(), cause](const asio::error_code& cancelled) {
    if (!cancelled && !self->closing_) self->Break(cause);
  });
}

void Connection::WarnOfIdleRails() {
  if (!opened_ || unopened_.ok() || !attempt_.has_rails) return;
  context_.warnings.Add(absl::StrCat("the hop to ", attempt_.peer,
                                     " does without some of its cards: ", unopened_.message()));
}

void Connection::Break(const absl::Status& cause) {
  const std::shared_ptr<Connection> alive = shared_from_this();
  const bool observed = !closing_;
  Drop();
  if (observed) observer_.OnBroken(terms_.id, cause);
}

void Connection::Close() {
  if (std::exchange(closing_, true)) return;
  unsent_.Clear();
  for (Member& member : members_) {
    member.early.Clear();
    member.flow->open() ? member.flow->Close() : member.flow->Drop();
  }
  ended_ =
      std::ranges::count_if(members_, [](const Member& member) { return member.flow->gone(); });
  if (ended_ == members_.size()) Drop();
}

void Connection::Drop() {
  const std::shared_ptr<Connection> alive = shared_from_this();
  closing_ = true;
  grace_.cancel();
  unsent_.Clear();
  for (Member& member : members_) {
    member.early.Clear();
    member.flow->Drop();
  }
  on_gone_(terms_);
}

}  // namespace banyan::net
