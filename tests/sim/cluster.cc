#include "tests/sim/cluster.h"

#include <cstring>

#include "absl/log/check.h"
#include "net/io/address.h"
#include "scheduler/topology/topology_file.h"
#include "server/shard.h"

namespace banyan::sim {
namespace {

constexpr absl::Duration kControlLatency = absl::Microseconds(500);

}  // namespace

Process::Process(Cluster& cluster, MemberId id, std::string node)
    : cluster_(cluster), id_(id), node_(std::move(node)) {}

ConnectionId Process::Dial(const DialTarget& target, absl::Duration /*timeout*/) {
  const ConnectionId id{++cluster_.ids_};
  Process& peer =
      *cluster_.processes_.at(MemberId{std::stoull(ParseHostPort(target.address)->host)});
  connections_[id].peer = &peer;
  peer.connections_[id].peer = this;
  if (peer.exited_) peer.Close(id);
  return id;
}

void Process::Send(ConnectionId connection, Frame frame) {
  const auto found = connections_.find(connection);
  if (found == connections_.end()) return;
  Process* peer = found->second.peer;
  found->second.pipe.Send(cluster_.timeline, std::max(latency, peer->latency),
                          [this, peer, connection, frame = std::move(frame)]() mutable {
                            peer->Run([&] { peer->Deliver(connection, frame); });
                            Run([&] { frame.payload = {}; });
                          });
}

void Process::Deliver(ConnectionId connection, const Frame& frame) {
  if (!connections_.contains(connection)) return;
  Frame copy{frame.WireHeader(), frame.ranks, {}};
  if (!frame.payload.empty()) {
    copy.payload = observer_->Place(connection, copy.header);
    std::memcpy(copy.payload.data(), frame.payload.data(), frame.payload.size());
  }
  observer_->OnFrame(connection, std::move(copy));
}

void Process::Close(ConnectionId connection) {
  auto closed = connections_.extract(connection);
  if (!closed) return;
  Process* peer = closed.mapped().peer;
  closed.mapped().pipe.Send(cluster_.timeline, latency, [peer, connection] {
    peer->Run([&] {
      if (peer->connections_.erase(connection) == 0) return;
      peer->observer_->OnBroken(connection,
                                absl::UnavailableError("the peer closed the connection"));
    });
  });
}

void Process::Run(const std::function<void()>& event) {
  if (frozen_ || exited_) return;
  event();
  // Sometimes the turn comes late, so that it sees several events at once.
  Timeline& timeline = cluster_.timeline;
  const absl::Time at =
      timeline.now() + (timeline.OneIn(4) ? timeline.UpTo(latency) : absl::ZeroDuration());
  if (at >= wake_at_) return;
  wake_at_ = at;
  timeline.At(at, [this] { Turn(); });
}

void Process::Turn() {
  const absl::Time now = cluster_.timeline.now();
  if (frozen_ || exited_ || now < wake_at_) return;
  wake_at_ = member_->Poll(now);
  if (member_->outcome()) return Kill();
  CHECK(wake_at_ > now) << "a member would spin";
  cluster_.timeline.At(wake_at_, [this] { Turn(); });
}

void Process::Kill() {
  exited_ = true;
  while (!connections_.empty()) Close(connections_.begin()->first);
  cluster_.ToScheduler(*this, [this] { cluster_.scheduler_.OnClosed(id_); });
}

proto::JobOptions OptionsFor(uint32_t workers, uint32_t shards) {
  proto::JobOptions options;
  options.set_workers(workers);
  options.set_shards(shards);
  options.set_routing("path-aware");
  options.set_weight(1);
  options.set_compression("none");
  options.set_feedback("residual");
  return options;
}

Cluster::Cluster(uint64_t seed, std::string topology, SchedulerOptions options)
    : timeline(seed),
      topology_file(std::move(topology)),
      scheduler_(WithTopology(std::move(options), seed), key_, *this) {}

// Killed and frozen members stopped with payloads in hand, and frames under way hold more.
Cluster::~Cluster() {
  for (const auto& [id, process] : processes_) {
    process->exited_ = true;
    process->member_->OnSchedulerLost(absl::UnavailableError("the simulation is over"));
    process->member_->Poll(timeline.now());
  }
  timeline.Clear();
}

SchedulerOptions Cluster::WithTopology(SchedulerOptions options, uint64_t seed) {
  options.seed = seed;
  if (topology_file.empty()) return options;
  options.reload = [this] { return ParseTopology(topology_file, "simulated.yaml"); };
  options.topology = options.reload().value();
  return options;
}

proto::Welcome Cluster::OpenSession(MemberId id) {
  scheduler_.OnOpened(id, timeline.now());
  proto::ClientMessage message;
  message.mutable_hello()->set_version(kProtocolVersion);
  message.mutable_hello()->set_proof(
      key_.Sign(ClusterKey::Use::kControlClient, direct_answer_->challenge().nonce()));
  scheduler_.OnMessage(id, message, timeline.now());
  return std::exchange(direct_answer_, std::nullopt)->welcome();
}

Process& Cluster::Add(const std::string& node, const MakeMember& make) {
  const MemberId id{++ids_};
  const proto::Welcome welcome = OpenSession(id);
  Process& process = *(processes_[id] = std::make_unique<Process>(*this, id, node));
  proto::DataAddress address;
  address.set_host(std::to_string(ids_));
  const auto send = [this, &process](proto::ClientMessage message) {
    ToScheduler(process, [this, id = process.id_, message = std::move(message)] {
      scheduler_.OnMessage(id, message, timeline.now());
    });
  };
  process.member_ = make({process, process.pool_, key_, send, welcome, address, "sim:7400", node});
  process.Run([] {});
  return process;
}

Process& Cluster::AddRelay(const std::string& node, const RelayOptions& options) {
  return Add(node, [&](MemberContext context) {
    return std::make_unique<Relay>(std::move(context), options);
  });
}

Process& Cluster::AddShard(const std::string& node, const std::string& job) {
  return Add(node, [&](MemberContext context) {
    return std::make_unique<Shard>(std::move(context), job);
  });
}

Process& Cluster::AddWorker(const WorkerSetup& setup, Completion joined) {
  proto::Registration registration;
  registration.set_job(setup.job);
  registration.set_rank(setup.rank);
  registration.set_attempt(setup.attempt);
  registration.set_timeout_ms(absl::ToInt64Milliseconds(setup.timeout));
  *registration.mutable_options() = setup.options;
  return Add(setup.node, [&](MemberContext context) {
    return std::make_unique<WorkerMember>(std::move(context), registration, std::move(joined));
  });
}

proto::SchedulerMessage Cluster::Ask(const proto::ClientMessage& request) {
  const MemberId id{++ids_};
  OpenSession(id);
  scheduler_.OnMessage(id, request, timeline.now());
  SchedulerTurn();
  CHECK(timeline.RunUntil([&] { return direct_answer_.has_value(); }, absl::Seconds(5)));
  scheduler_.OnClosed(id);
  return *std::exchange(direct_answer_, std::nullopt);
}

proto::Status Cluster::Status() {
  proto::ClientMessage request;
  request.mutable_get_status();
  return Ask(request).status();
}

void Cluster::Send(MemberId peer, proto::SchedulerMessage message) {
  const auto found = processes_.find(peer);
  if (found == processes_.end()) {
    direct_answer_ = std::move(message);
    return;
  }
  Process& process = *found->second;
  process.from_scheduler_.Send(
      timeline, kControlLatency, [this, &process, message = std::move(message)] {
        process.Run([&] { process.member_->OnControl(message, timeline.now()); });
      });
}

void Cluster::Close(MemberId peer) {
  const auto found = processes_.find(peer);
  if (found == processes_.end()) return;
  Process& process = *found->second;
  process.from_scheduler_.Send(timeline, kControlLatency, [&process] {
    process.Run([&] { process.member_->OnSchedulerLost(absl::UnavailableError("it hung up")); });
  });
}

void Cluster::ToScheduler(Process& from, std::function<void()> event) {
  from.to_scheduler_.Send(timeline, kControlLatency, [this, event = std::move(event)] {
    event();
    SchedulerTurn();
  });
}

void Cluster::SchedulerTurn() {
  const absl::Time wake = scheduler_.Poll(timeline.now());
  CHECK(wake > timeline.now()) << "the scheduler would spin";
  if (wake >= scheduler_wake_at_) return;
  scheduler_wake_at_ = wake;
  timeline.At(wake, [this, wake] {
    if (scheduler_wake_at_ != wake) return;
    scheduler_wake_at_ = absl::InfiniteFuture();
    SchedulerTurn();
  });
}

}  // namespace banyan::sim
