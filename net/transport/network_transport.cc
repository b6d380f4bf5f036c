#include "net/transport/network_transport.h"

#include <ctime>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "net/io/descriptor.h"
#include "net/transport/connection.h"
#include "net/transport/engine_router.h"
#include "net/transport/listener.h"
#include "net/transport/load_meter.h"
#include "net/transport/rdma_line.h"
#include "net/transport/shared_memory_channel.h"
#include "net/transport/tcp_channel.h"
#include "net/transport/tls_channel.h"

namespace banyan::net {
namespace {

// A worker has one connection for each shard at most, and a relay a few for each job.
constexpr size_t kMaxAccepted = 16'384;

constexpr absl::Duration kMinMeasured = absl::Milliseconds(1);

// The load meter's timer starts for this much data, and goes on while as much moves in each tick.
constexpr uint64_t kBytesWorthWatching = 32 * kKiB;

}  // namespace

// The State owns each accepted flow until the flow has proved the token and named its connection.
class NetworkTransport::State final : public Flow::Owner {
 public:
  State(EventLoop& loop, memory::BufferPool& pool, ClusterKey key)
      : context{loop, pool, std::move(key)}, local(loop.io()) {}

  void Welcome(std::shared_ptr<Channel> channel) {
    if (newcomers.size() >= kMaxNewcomers) {
      newcomers.front()->Drop();
      newcomers.pop_front();
    }
    newcomers.push_back(
        std::make_shared<Flow>(context, *this, std::move(channel), Handshake::Side::kAcceptor));
    newcomers.back()->Start(kHandshakeTimeout);
  }

  void WelcomeTcp(asio::ip::tcp::socket socket) {
    Welcome(Guard(AdoptTcp(std::move(socket), pipe), Handshake::Side::kAcceptor));
  }

  void Route(uint32_t engine, asio::ip::tcp::socket socket) {
    if (engine == 0) return WelcomeTcp(std::move(socket));
    if (engine > siblings.size()) return;
    State& sibling = *siblings[engine - 1]->state_;
    asio::error_code gone;
    const asio::ip::tcp protocol = socket.local_endpoint(gone).protocol();
    sibling.context.loop.Post(
        [&sibling, protocol, descriptor = Descriptor(socket.release())]() mutable {
          if (!sibling.closed)
            sibling.WelcomeTcp({sibling.context.loop.io(), protocol, descriptor.release()});
        });
  }

  std::shared_ptr<Channel> Guard(std::shared_ptr<Channel> socket, Handshake::Side side) {
    if (context.key.tls() == nullptr) return socket;
    return WrapInTls(context.loop.io(), std::move(socket), *context.key.tls(), side);
  }

  // Returns the outbox for a new channel. Older ones keep theirs.
  const std::shared_ptr<Outbox>& UsableOutbox() {
    if (outboxes.empty() || outboxes.back()->has_lost_slots())
      outboxes.push_back(std::make_shared<Outbox>());
    return outboxes.back();
  }

  Connection::Attempt ChooseWay(const DialTarget& target, absl::Duration timeout) {
    if (!target.local_name.empty()) {
      if (auto memory = DialSharedMemory(context.loop.io(), target.local_name, UsableOutbox())) {
        return {{Carrier::Kind::kSharedMemory}, target.address, {std::move(memory)}, timeout};
      }
    }
    if (target.rails.empty() || rdma == nullptr) return OverTcp(target, target.why_tcp, timeout);
    return OverRdma(target, timeout);
  }

  Connection::Attempt OverRdma(const DialTarget& target, absl::Duration timeout) {
    const bool last = target.rdma_only && target.spare_rails.empty();
    Connection::Attempt attempt{
        {Carrier::Kind::kRdma}, target.address, {}, last ? timeout : timeout / 2};
    std::vector<RdmaRail> rails(2 * std::max<size_t>((target.flows + 1) / 2, target.rails.size()));
    for (size_t flow = 0; flow < rails.size(); ++flow)
      rails[flow] = target.rails[flow / 2 % target.rails.size()];
    const std::shared_ptr<RdmaLine> line = AddLine();
    attempt.channels =
        line->Dial(*rdma,
                   Guard(DialTcp(context.loop.io(), pipe, target.address, target.engine),
                         Handshake::Side::kDialer),
                   rails, attempt.timeout);
    if (attempt.channels.empty())
      return OverTcp(target, "its rails start at no port here", timeout);
    attempt.has_rails = true;
    if (last) return attempt;
    attempt.fall_back = [this, next = target,
                         rest = attempt.timeout](const absl::Status& cause) mutable {
      next.rails = std::exchange(next.spare_rails, {});
      if (next.rails.empty())
        return OverTcp(next, absl::StrCat("RDMA did not connect: ", cause.message()), rest);
      context.warnings.Add(
          absl::StrCat("the hop to ", next.address,
                       " does without the best pair of cards for its GPUs: ", cause.message()));
      return OverRdma(next, rest);
    };
    return attempt;
  }

  std::shared_ptr<RdmaLine> AddLine() {
    auto line =
        std::make_shared<RdmaLine>(context, [this](const RdmaLine& gone) { lines.erase(&gone); });
    return lines[line.get()] = line;
  }

  Connection::Attempt OverTcp(const DialTarget& target, const std::string& why,
                              absl::Duration timeout) {
    if (!why.empty()) {
      context.warnings.Add(absl::StrCat("the hop to ", target.address, " uses TCP: ", why));
    }
    Connection::Attempt attempt{{Carrier::Kind::kTcp, why}, target.address, {}, timeout};
    const std::vector<Rail>& rails = target.tcp_rails;
    for (size_t flow = 0; flow < std::max<size_t>(target.flows, rails.size()); ++flow) {
      const Rail* const rail = rails.empty() ? nullptr : &rails[flow % rails.size()];
      attempt.channels.push_back(Guard(
          rail == nullptr ? DialTcp(context.loop.io(), pipe, target.address, target.engine)
                          : DialTcp(context.loop.io(), pipe, JoinHostPort(rail->to_ip, rail->port),
                                    target.engine, rail->from_ip),
          Handshake::Side::kDialer));
    }
    if (rails.empty()) return attempt;
    attempt.has_rails = true;
    attempt.timeout /= 2;
    attempt.fall_back = [this, plain = target, why,
                         rest = attempt.timeout](const absl::Status& cause) mutable {
      context.warnings.Add(
          absl::StrCat("the hop to ", plain.address,
                       " takes one card, since no pair of cards connected: ", cause.message()));
      plain.tcp_rails.clear();
      return OverTcp(plain, why, rest);
    };
    return attempt;
  }

  bool OnTick(absl::Time now) {
    absl::erase_if(sampled, [&](ConnectionId id) {
      Connection* const connection = Find(id);
      return connection == nullptr || !connection->Sample(now);
    });
    const bool moving = has_moved_data();
    watched_bytes = context.meter.total_bytes();
    return !closed && (moving || !sampled.empty());
  }
  bool has_moved_data() const {
    return context.meter.total_bytes() - watched_bytes >= kBytesWorthWatching;
  }

  std::pair<ConnectionId, std::shared_ptr<Connection>> Add(Connection::Terms terms) {
    const ConnectionId id = terms.id = ConnectionId{++added_};
    const auto forget = [this](const Connection::Terms& gone) {
      if (!gone.dialed) accepted_.erase(gone.name);
      connections.erase(gone.id);
    };
    return *connections
                .emplace(id,
                         std::make_shared<Connection>(context, *observer, std::move(terms), forget))
                .first;
  }

  Connection* Find(ConnectionId id) const {
    const auto found = connections.find(id);
    return found == connections.end() ? nullptr : found->second.get();
  }

  // Drops the newcomers, and calls `end` on every connection, which may remove it.
  void EndAll(void (Connection::*end)()) {
    closed = true;
    router.DropAll();
    for (const std::shared_ptr<Flow>& flow : std::exchange(newcomers, {})) flow->Drop();
    for (const auto& [same, flow] : std::exchange(invited, {})) flow->Drop();
    for (const auto& [id, connection] : Connections(connections)) (*connection.*end)();
  }

  using Connections = absl::flat_hash_map<ConnectionId, std::shared_ptr<Connection>>;

  PagePipe pipe;
  Flow::Context context;
  Observer* observer = nullptr;
  std::deque<Listener<asio::ip::tcp>> tcp;  // There is a listener for each card.
  Listener<asio::local::stream_protocol> local;
  std::vector<NetworkTransport*> siblings;
  EngineRouter router{std::bind_front(&State::Route, this)};
  bool closed = false;
  absl::Time measure_at;
  absl::Time sample_at;
  std::string local_name;
  std::unique_ptr<RdmaNetwork> rdma;
  std::deque<std::shared_ptr<Flow>> newcomers;
  absl::flat_hash_map<const RdmaLine*, std::shared_ptr<RdmaLine>> lines;
  // These are newcomers too, on the queue pairs of a peer that has proved the token on their line.
  absl::flat_hash_map<const Flow*, std::shared_ptr<Flow>> invited;
  Connections connections;
  std::vector<ConnectionId> unflushed;
  std::vector<std::shared_ptr<Outbox>> outboxes;
  absl::flat_hash_set<ConnectionId> sampled;  // The next tick samples these connections.
  uint64_t watched_bytes = 0;                 // This was the meter's total at the last tick.
  LoadMeter load_meter{context.loop, std::bind_front(&State::OnTick, this)};

 private:
  void OnAuthenticated(Flow& /*flow*/) override {}

  memory::Payload Place(const FrameHeader& header) override {
    return context.pool.Take(header.payload_bytes);
  }

  absl::Status TakeLine(Flow& flow, const Frame& request) {
    if (!flow.over_tcp() || lines.size() >= 2 * kMaxAccepted) return PeerClosed();
    for (std::shared_ptr<Channel>& channel : AddLine()->Accept(rdma.get(), flow, request)) {
      const auto added =
          std::make_shared<Flow>(context, *this, std::move(channel), Handshake::Side::kAcceptor);
      invited[added.get()] = added;
      added->Start(kHandshakeTimeout);
    }
    Forget(flow);
    return absl::OkStatus();
  }

  absl::Status Take(Flow& flow, Frame frame) override {
    if (frame.header.type == FrameType::kLine) return TakeLine(flow, frame);
    const uint32_t flows = frame.header.value;
    if (frame.header.type != FrameType::kJoin || flows == 0 || flows > 2 * kMaxFlows ||
        frame.payload.size() != ClusterKey::kNonceBytes) {
      return ProtocolError("a flow did not name its connection");
    }
    if (accepted_.size() >= kMaxAccepted && !accepted_.contains(frame.payload.view())) {
      context.warnings.Add(
          absl::StrCat("refused a peer: the limit is ", kMaxAccepted, " connections"));
      return PeerClosed();
    }
    const auto [known, added] = accepted_.try_emplace(frame.payload.view());
    if (added) known->second = Add({.name = known->first, .flows = flows}).first;
    BANYAN_RETURN_IF_ERROR(Find(known->second)->Join(flow, frame.header.kind != 0));
    Forget(flow);
    return absl::OkStatus();
  }

  void OnEnded(Flow& flow, const absl::Status& /*cause*/) override { Forget(flow); }

  void Forget(const Flow& flow) {
    invited.erase(&flow);
    std::erase_if(newcomers,
                  [&](const std::shared_ptr<Flow>& each) { return each.get() == &flow; });
  }

  uint64_t added_ = 0;
  absl::flat_hash_map<std::string, ConnectionId> accepted_;  // The ids are keyed by name.
};

NetworkTransport::NetworkTransport(EventLoop& loop, memory::BufferPool& pool, ClusterKey key)
    : state_(std::make_unique<State>(loop, pool, std::move(key))) {
  State& state = *state_;
  const std::string name = "banyan-" + absl::BytesToHexString(ClusterKey::Nonce());
  if (state.local.Bind(LocalEndpoint(name))) return;
  state.local_name = name;
  state.local.Start([&state](auto socket) {
    state.Welcome(AdoptSharedMemory(std::move(socket), state.UsableOutbox()));
  });
}

void NetworkTransport::SharePorts(std::vector<NetworkTransport*> siblings) {
  state_->siblings = std::move(siblings);
}

absl::StatusOr<uint16_t> NetworkTransport::Listen(const HostPort& bind) {
  State& state = *state_;
  Listener<asio::ip::tcp>& tcp = state.tcp.emplace_back(state.context.loop.io());
  asio::error_code error;
  const asio::ip::address ip = asio::ip::make_address(bind.host, error);
  for (uint32_t port = bind.port; port <= bind.last_port; ++port) {
    if (error && error != asio::error::address_in_use) break;
    error = tcp.Bind({ip, static_cast<uint16_t>(port)});
    if (!error) break;
  }
  if (error) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", JoinHostPort(bind.host, bind.port),
                     bind.last_port > bind.port ? absl::StrCat("-", bind.last_port) : "", ": ",
                     error.message()));
  }
  AvoidBbr(tcp.descriptor());
  tcp.Start([&state](auto socket) {
    state.siblings.empty() ? state.WelcomeTcp(std::move(socket))
                           : state.router.Route(std::move(socket));
  });
  return tcp.endpoint().port();
}

// NOLINTNEXTLINE(bugprone-exception-escape): cancelling one of Asio's timers never fails.
NetworkTransport::~NetworkTransport() {
  state_->EndAll(&Connection::Drop);
  for (const auto& [same, line] : std::exchange(state_->lines, {})) line->Drop();
}

void NetworkTransport::AddRdma(std::unique_ptr<RdmaNetwork> rdma) {
  state_->rdma = std::move(rdma);
}

RdmaNetwork* NetworkTransport::rdma() const { return state_->rdma.get(); }

const std::string& NetworkTransport::local_name() const { return state_->local_name; }

size_t NetworkTransport::connections() const {
  return state_->connections.size() + state_->newcomers.size() + state_->invited.size() +
         *state_->context.recalls;
}

void NetworkTransport::Observe(Observer& observer) { state_->observer = &observer; }

ConnectionId NetworkTransport::Dial(const DialTarget& target, absl::Duration timeout) {
  const auto [id, connection] = state_->Add({.name = ClusterKey::Nonce(), .dialed = true});
  connection->Dial(state_->ChooseWay(target, timeout));
  return id;
}

void NetworkTransport::Send(ConnectionId connection, Frame frame) {
  Connection* found = state_->Find(connection);
  if (found != nullptr && found->Send(std::move(frame))) state_->unflushed.push_back(connection);
}

void NetworkTransport::Close(ConnectionId connection) {
  if (Connection* found = state_->Find(connection)) found->Close();
}

void NetworkTransport::Abort(ConnectionId connection) {
  if (Connection* found = state_->Find(connection)) found->Drop();
}

uint64_t NetworkTransport::Progress(ConnectionId connection) const {
  const Connection* found = state_->Find(connection);
  return found != nullptr ? found->Progress() : 0;
}

StageCost NetworkTransport::MeasuredCost() const {
  // Reading the kernel's count costs a tenth of a small round.
  if (const absl::Time now = MonotonicNow(); now >= state_->sample_at) {
    state_->sample_at = now + 10 * kMinMeasured;
    state_->context.meter.SampleWaiting(TimeOnProcessor(), TimeWaitingForProcessor());
  }
  return state_->context.meter.Estimate();
}

absl::Duration NetworkTransport::longest_turn() const {
  return state_->context.meter.longest_turn();
}

bool NetworkTransport::Reaches(ConnectionId connection, const memory::Payload& memory) {
  const Connection* found = state_->Find(connection);
  return state_->rdma != nullptr && found != nullptr && found->Reaches(memory);
}

Carrier NetworkTransport::CarrierOf(ConnectionId connection) const {
  const Connection* found = state_->Find(connection);
  return found != nullptr ? found->carrier() : Carrier();
}

Outflow NetworkTransport::OutflowOf(ConnectionId connection) const {
  const Connection* found = state_->Find(connection);
  return found != nullptr ? found->outflow() : Outflow();
}

ThreadLoad NetworkTransport::load() const { return state_->load_meter.load(); }

RdmaUsage NetworkTransport::rdma_usage() const {
  return state_->rdma != nullptr ? state_->rdma->usage() : RdmaUsage();
}

void NetworkTransport::Flush() {
  for (const ConnectionId id : state_->unflushed) {
    Connection* const connection = state_->Find(id);
    if (connection == nullptr) continue;
    if (connection->has_unsampled_chunks()) state_->sampled.insert(id);
    connection->Flush();
  }
  if (state_->has_moved_data()) state_->load_meter.Start();
  state_->unflushed.clear();
  std::erase_if(state_->outboxes, [](const std::shared_ptr<Outbox>& outbox) {
    outbox->EndTurn();
    return outbox.use_count() == 1;
  });
  // Reading the thread's clock is a system call, so short turns are measured together.
  if (const absl::Time now = MonotonicNow(); now >= state_->measure_at) {
    state_->measure_at = now + kMinMeasured;
    state_->context.meter.EndTurn(TimeOnProcessor());
  }
}

void NetworkTransport::CloseAll() {
  for (Listener<asio::ip::tcp>& each : state_->tcp) each.Stop();
  state_->local.Stop();
  state_->EndAll(&Connection::Close);
}

}  // namespace banyan::net
