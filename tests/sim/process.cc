#include "tests/sim/process.h"

#include <cstring>
#include <ranges>

#include "absl/crc/crc32c.h"
#include "absl/log/check.h"
#include "net/io/address.h"
#include "tests/sim/cluster.h"

namespace banyan::sim {

Process::Process(Cluster& cluster, std::string node, size_t engines)
    : cluster_(cluster), node_(std::move(node)) {
  for (size_t index = 0; index < engines; ++index) endpoints_.emplace_back(*this, index);
}

net::ConnectionId Process::Dial(size_t engine, const net::DialTarget& target,
                                absl::Duration timeout) {
  const net::ConnectionId id{++cluster_.ids_};
  Process& peer = cluster_.At(net::ParseHostPort(target.address)->host);
  const auto out = std::make_shared<Wire>(id, *this, engine, peer, target.engine);
  const auto in = std::make_shared<Wire>(id, peer, target.engine, *this, engine);
  connections_[id] = {out, in};
  peer.connections_[id] = {in, out};
  if (peer.exited_) peer.HangUp(id, false);
  cluster_.timeline.After(cluster_.timeline.UpTo(latency), [out] { Pump(out); });
  cluster_.timeline.After(timeout, [this, out] {
    if (!out->answered) Run([this, out] { Break(out->id, "no answer"); }, out->from_engine);
  });
  return id;
}

uint64_t Process::Progress(net::ConnectionId connection) const {
  const auto found = connections_.find(connection);
  return found != connections_.end() && found->second.out->answered ? 1 : 0;
}

void Process::Send(net::ConnectionId connection, net::Frame frame) {
  if (const auto found = connections_.find(connection); found != connections_.end())
    Queue(found->second.out, std::move(frame));
}

void Process::Queue(const WirePtr& wire, std::optional<net::Frame> frame) {
  wire->frames.push_back(std::move(frame));
  wire->pipe.Send(wire->from.cluster_.timeline, std::max(wire->from.latency, wire->to.latency),
                  [wire] {
                    ++wire->arrived;
                    Pump(wire);
                  });
}

void Process::Pump(const WirePtr& wire) {
  Process& to = wire->to;
  if (to.frozen_ || to.cluster_.IsCut(wire->from.node_, to.node_)) return;
  wire->answered |= !to.exited_;
  for (; wire->arrived > 0 && !wire->frames.empty(); --wire->arrived) {
    std::optional<net::Frame> frame = std::move(wire->frames.front());
    wire->frames.pop_front();
    to.Run(
        [&] {
          frame ? to.Deliver(wire->id, *frame)
                : to.Break(wire->id, "the peer closed the connection");
        },
        wire->to_engine);
    if (frame && !frame->payload.empty())
      wire->from.Run([payload = std::move(frame->payload)]() mutable { payload = {}; },
                     wire->from_engine);
  }
}

void Process::PumpAll() {
  for (const auto& [id, connection] : std::map(connections_)) Pump(connection.in);
}

void Process::Deliver(net::ConnectionId connection, const net::Frame& frame) {
  if (!connections_.contains(connection)) return;
  net::Transport::Observer* const observer =
      endpoints_[connections_[connection].out->from_engine].observer;
  net::Frame copy{frame.WireHeader(), frame.ranks, {}};
  if (!frame.payload.empty()) {
    copy.payload = observer->Place(connection, copy.header);
    std::memcpy(copy.payload.data(), frame.payload.data(), frame.payload.size());
  }
  if (copy.carries_tensor())
    cluster_.timeline.Trace(static_cast<uint32_t>(absl::ComputeCrc32c(copy.payload.view())));
  observer->OnFrame(connection, std::move(copy));
}

// Whatever the kernel had taken still arrives.
void Process::HangUp(net::ConnectionId connection, bool orderly) {
  const auto closed = connections_.extract(connection);
  if (!closed) return;
  const WirePtr& wire = closed.mapped().out;
  auto unsent = std::exchange(wire->frames, {});
  const size_t taken = orderly ? unsent.size() : cluster_.timeline.Below(unsent.size() + 1);
  for (const std::optional<net::Frame>& frame : unsent | std::views::take(taken)) {
    if (frame)
      wire->frames.emplace_back(
          net::Frame{frame->header, frame->ranks, cluster_.pool_.Copy(frame->payload.view())});
  }
  Queue(wire, std::nullopt);
  cluster_.timeline.After(absl::ZeroDuration(),
                          [this, engine = wire->from_engine, unsent = std::move(unsent)]() mutable {
                            Run([unsent = std::move(unsent)]() mutable { unsent.clear(); }, engine);
                          });
}

void Process::Break(net::ConnectionId connection, std::string_view why) {
  if (!connections_.contains(connection)) return;
  const Endpoint& endpoint = endpoints_[connections_[connection].out->from_engine];
  HangUp(connection, false);
  endpoint.observer->OnBroken(connection, absl::UnavailableError(why));
}

void Process::ResetSomeConnection() {
  if (connections_.empty()) return;
  const net::ConnectionId id =
      std::next(connections_.begin(),
                static_cast<int64_t>(cluster_.timeline.Below(connections_.size())))
          ->first;
  Run([this, id] { Break(id, "connection reset"); }, connections_[id].out->from_engine);
}

void Process::Run(absl::AnyInvocable<void()> event, size_t engine) {
  if (exited_) return;
  if (frozen_) return held_.push_back({std::move(event), engine});
  event();
  // Sometimes the turn comes late, so that it sees several events at once.
  Timeline& timeline = cluster_.timeline;
  const absl::Time at =
      timeline.now() + (timeline.OneIn(4) ? timeline.UpTo(latency) : absl::ZeroDuration());
  if (at >= endpoints_[engine].wake_at) return;
  endpoints_[engine].wake_at = at;
  timeline.At(at, [this, engine] { Turn(engine); });
}

// One wake in eight is slower than a frame, so that an engine falls behind the network.
void Process::Wake(size_t engine) {
  Timeline& timeline = cluster_.timeline;
  timeline.After(timeline.UpTo(timeline.OneIn(8) ? 5 * latency : latency / 10),
                 [this, engine] { Run([] {}, engine); });
}

void Process::Thaw() {
  frozen_ = false;
  for (Endpoint& endpoint : endpoints_) {
    endpoint.wake_at = cluster_.timeline.now();
    // It may look at the clock before it looks at its sockets.
    if (cluster_.timeline.OneIn(2)) Turn(endpoint.index);
  }
  for (auto& [event, engine] : std::exchange(held_, {})) Run(std::move(event), engine);
  PumpAll();
  for (const Endpoint& endpoint : endpoints_)
    cluster_.timeline.At(endpoint.wake_at, [this, engine = endpoint.index] { Turn(engine); });
}

void Process::Turn(size_t engine) {
  const absl::Time now = cluster_.timeline.now();
  absl::Time& wake_at = endpoints_[engine].wake_at;
  if (frozen_ || exited_ || now < wake_at) return;
  wake_at = engine == 0 ? member_->Poll(now) : member_->PollEngine(engine, now);
  if (engine == 0 && member_->outcome()) {
    for (size_t other = 1; other < endpoints_.size(); ++other) member_->PollEngine(other, now);
    return Exit(true);
  }
  CHECK(wake_at > now) << "a member would spin";
  if (wake_at != absl::InfiniteFuture())
    cluster_.timeline.At(wake_at, [this, engine] { Turn(engine); });
}

void Process::Exit(bool orderly) {
  if (std::exchange(exited_, true)) return;
  frozen_ = false;
  held_.clear();
  member_->Shut();
  if (auto* server = dynamic_cast<server::Server*>(member_.get())) server->lease().Release();
  while (!connections_.empty()) {
    // Nobody waits for a connection that is still being made.
    const auto& [id, wires] = *connections_.begin();
    HangUp(id, orderly && (wires.out->answered || wires.in->answered));
  }
  cluster_.EndSession(*this);
}

void Process::OnDisk(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then) {
  disk_.Send(cluster_.timeline, cluster_.disk_latency,
             [this, work = std::move(work), then = std::move(then)]() mutable {
               Run([work = std::move(work), then = std::move(then)]() mutable {
                 work();
                 then();
               });
             });
}

}  // namespace banyan::sim
