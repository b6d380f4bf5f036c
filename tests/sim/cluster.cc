#include "tests/sim/cluster.h"

#include "absl/log/check.h"
#include "net/io/address.h"
#include "planning/topology/topology_file.h"

namespace banyan::sim {
namespace {

constexpr absl::Duration kControlLatency = absl::Microseconds(500);

}  // namespace

net::JobOptions OptionsFor(uint32_t workers, uint32_t shards) {
  net::JobOptions options;
  Set(options, "workers", workers);
  Set(options, "shards", shards);
  return options;
}

void Set(net::JobOptions& options, std::string_view name, const absl::AlphaNum& value) {
  options = options.With(name, std::string(value.Piece())).value();
}

Cluster::Cluster(uint64_t seed, std::string topology, scheduler::SchedulerOptions options)
    : timeline(seed), topology_file(std::move(topology)), options_(std::move(options)) {
  options_.seed = seed;
  options_.stripe_bytes = 1;
  options_.discovery = false;  // Its connections have neither routers nor rates.
  if (!topology_file.empty()) {
    options_.reload = [this] { return planning::ParseTopology(topology_file, "simulated.yaml"); };
    options_.topology = options_.reload().value();
  }
  StartScheduler();
}

// Killed and frozen members stopped with payloads in hand, and frames under way hold more.
Cluster::~Cluster() {
  for (const auto& process : processes_) process->Kill();
  for (const auto& process : processes_) {
    process->member_->Finish(absl::UnavailableError("the simulation is over"));
    process->member_->Poll(timeline.now());
    for (size_t engine = 1; engine < process->endpoints_.size(); ++engine)
      process->member_->PollEngine(engine, timeline.now());
  }
  timeline.Clear();
}

void Cluster::StartScheduler() {
  scheduler_ = std::make_unique<scheduler::Scheduler>(
      options_, key_, static_cast<scheduler::SchedulerOutlet&>(*this));
  ++options_.seed;
}

void Cluster::KillScheduler() {
  scheduler_.reset();
  scheduler_wake_at_ = absl::InfiniteFuture();
  while (!sessions_.empty()) Close(sessions_.begin()->first);
}

// It may look at the clock before it looks at its sockets.
void Cluster::ThawScheduler() {
  scheduler_frozen_ = false;
  if (timeline.OneIn(2)) SchedulerTurn();
  for (const auto& event : std::exchange(held_, {})) event();
  SchedulerTurn();
}

void Cluster::MendControl(Process& process) {
  process.control_cut_ = false;
  for (const auto& arrival : std::exchange(process.in_cut_, {})) arrival();
}

void Cluster::OverControl(Process& process, std::function<void()> arrival) {
  process.control_cut_ ? process.in_cut_.push_back(std::move(arrival)) : arrival();
}

void Cluster::AtScheduler(std::function<void()> event) {
  scheduler_frozen_ ? held_.push_back(std::move(event)) : event();
}

void Cluster::ResetSession(Process& process) {
  process.Run(
      [&process] { process.member_->OnSchedulerLost(absl::UnavailableError("connection reset")); });
}

void Cluster::Mend(const std::string& a, const std::string& b) {
  cuts_.erase(cuts_.find(std::minmax(a, b)));
  for (const auto& process : processes_) process->PumpAll();
}

proto::Welcome Cluster::OpenSession(MemberId id) {
  scheduler_->OnOpened(id, timeline.now());
  proto::Hello hello;
  *hello.mutable_challenge() = direct_answer_->challenge();
  hello.set_proof(key_.Sign(net::ClusterKey::Use::kControlClient, hello.challenge().nonce()));
  CHECK(scheduler_->OnHello(hello, timeline.now()));
  return std::exchange(direct_answer_, std::nullopt)->welcome();
}

proto::Welcome Cluster::OpenSession(Process& process) {
  process.session_ = MemberId{++ids_};
  proto::Welcome welcome = OpenSession(process.session_);
  sessions_[process.session_] = &process;
  return welcome;
}

void Cluster::EndSession(Process& process) {
  ToScheduler(process, [this](MemberId id) { scheduler_->OnClosed(id); });
  process.session_ = {};
}

void Cluster::Reconnect(Process& process) {
  timeline.After(timeline.UpTo(absl::Milliseconds(timeline.OneIn(2) ? 1 : 200)), [this, &process] {
    process.Run([this, &process] {
      has_scheduler() && !process.control_cut_
          ? process.member_->OnSchedulerBack(OpenSession(process))
          : Reconnect(process);
    });
  });
}

Process& Cluster::Add(const std::string& node, const MakeMember& make, size_t ports) {
  proto::DataAddress address;
  address.set_host(std::to_string(processes_.size()));
  Process& process = *processes_.emplace_back(std::make_unique<Process>(*this, node, engines));
  const proto::Welcome welcome = OpenSession(process);
  process.identity_ = welcome.member();
  const auto send = [this, &process](proto::ClientMessage message) {
    ToScheduler(process, [this, message = std::move(message)](MemberId id) {
      scheduler_->OnMessage(id, message, timeline.now());
    });
  };
  const auto reconnect = [this, &process] {
    EndSession(process);
    Reconnect(process);
  };
  net::ForwardingPlane* const plane = datagrams.AddPlane(process, ports);
  std::vector<net::EngineContext> contexts;
  for (Process::Endpoint& endpoint : process.endpoints_) {
    const size_t engine = endpoint.index;
    const TurnBudget budget(turn_bytes, [this, &process, engine, longest = turn_time] {
      timeline.After(absl::Nanoseconds(1) + timeline.UpTo(longest),
                     [&process, engine] { process.Run([] {}, engine); });
    });
    contexts.push_back({endpoint,
                        endpoint.pool,
                        {datagrams.AddSockets(process, engine), plane},
                        budget,
                        [&process, engine] { process.Wake(engine); }});
    address.add_local_names("");
  }
  process.member_ = make({std::move(contexts), nullptr, key_, send, reconnect, welcome, address,
                          "sim:7400", node, absl::Minutes(5)});
  process.Run([] {});
  return process;
}

Process& Cluster::AddRelay(const std::string& node, const relay::RelayOptions& options,
                           size_t ports) {
  datagrams.RemovePlane(node);
  const auto make = [&](net::MemberContext context) {
    return std::make_unique<relay::Relay>(std::move(context), options);
  };
  return Add(node, make, ports);
}

Process& Cluster::AddShard(const std::string& node, server::ServerOptions options) {
  return Add(node, [&](net::MemberContext context) {
    options.background = std::bind_front(&Process::OnDisk, processes_.back().get());
    return std::make_unique<server::Server>(std::move(context), std::move(options));
  });
}

Process& Cluster::AddWorker(const WorkerSetup& setup, Completion joined) {
  proto::Registration registration;
  registration.set_job(setup.job);
  registration.set_rank(setup.rank);
  registration.set_attempt(setup.attempt);
  registration.set_launch(setup.launch);
  registration.set_timeout_ms(absl::ToInt64Milliseconds(setup.timeout));
  *registration.mutable_options() = setup.options.ToProto();
  return Add(setup.node, [&](net::MemberContext context) {
    return std::make_unique<worker::WorkerMember>(std::move(context), registration,
                                                  std::move(joined));
  });
}

proto::SchedulerMessage Cluster::Ask(const proto::ClientMessage& request) {
  const MemberId id{++ids_};
  OpenSession(id);
  scheduler_->OnMessage(id, request, timeline.now());
  SchedulerTurn();
  CHECK(timeline.RunUntil([&] { return direct_answer_.has_value(); }, absl::Seconds(5)));
  scheduler_->OnClosed(id);
  return *std::exchange(direct_answer_, std::nullopt);
}

void Cluster::Tell(const proto::ClientMessage& request) {
  const MemberId id{++ids_};
  OpenSession(id);
  scheduler_->OnMessage(id, request, timeline.now());
  scheduler_->OnClosed(id);
  SchedulerTurn();
}

proto::Status Cluster::Status() {
  proto::ClientMessage request;
  request.mutable_get_status();
  return Ask(request).status();
}

void Cluster::Send(MemberId peer, proto::SchedulerMessage message) {
  const auto found = sessions_.find(peer);
  if (found == sessions_.end()) {
    direct_answer_ = std::move(message);
    return;
  }
  if (on_message) on_message(*found->second, message);
  ToProcess(peer, [this, message = std::move(message)](net::Member& member) {
    member.OnControl(message, timeline.now());
  });
}

void Cluster::Close(MemberId peer) {
  ToProcess(peer, [](net::Member& member) {
    member.OnSchedulerLost(absl::UnavailableError("it hung up"));
  });
  sessions_.erase(peer);
}

void Cluster::ToProcess(MemberId session, std::function<void(net::Member&)> event) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return;
  Process& process = *found->second;
  const auto arrive = [&process, session, event = std::move(event)] {
    process.Run([&process, session, event] {
      if (process.session_ == session) event(*process.member_);
    });
  };
  process.from_scheduler_.Send(timeline, kControlLatency,
                               [&process, arrive] { OverControl(process, arrive); });
}

void Cluster::ToScheduler(Process& from, std::function<void(MemberId)> event) {
  const auto handle = [this, id = from.session_, event = std::move(event)] {
    if (!sessions_.contains(id)) return;
    event(id);
    SchedulerTurn();
  };
  from.to_scheduler_.Send(timeline, kControlLatency, [this, &from, handle] {
    OverControl(from, [this, handle] { AtScheduler(handle); });
  });
}

void Cluster::SchedulerTurn() {
  if (!has_scheduler()) return;
  const absl::Time wake = scheduler_->Poll(timeline.now());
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
