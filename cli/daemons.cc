#include "cli/daemons.h"

#include <csignal>
#include <fstream>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/background_thread.h"
#include "cli/feed_keeper.h"
#include "cli/server_settings.h"
#include "cli/signals.h"
#include "gpu/lane.h"
#include "net/forwarding/kernel_plane.h"
#include "net/member/member_runtime.h"
#include "planning/topology/topology_file.h"
#include "relay/relay.h"
#include "scheduler/control_server.h"
#include "scheduler/scheduler.h"
#include "server/server.h"
#include "worker/join_options.h"

namespace banyan::cli {
namespace {

absl::StatusOr<net::ListenChoice> ChooseSchedulerListen(const net::ListenOptions& flags,
                                                        bool has_token) {
  const std::vector<net::Interface> interfaces = net::LocalInterfaces();
  BANYAN_ASSIGN_OR_RETURN(const std::optional<net::ListenChoice> chosen,
                          net::ChooseListen(flags, has_token, interfaces,
                                            net::SchedulerRoute{.source_ip = "127.0.0.1"}));
  net::ListenChoice choice = chosen.value_or(net::ListenChoice());
  if (choice.bind.last_port != choice.bind.port) {
    return Invalid("--listen: the scheduler needs one port, not a range");
  }
  // An explicit port 0 asks for a free one.
  if (choice.bind.port == 0 && !flags.listen.ends_with(":0"))
    choice.bind.port = net::kDefaultSchedulerPort;
  return choice;
}

absl::StatusOr<scheduler::SchedulerOptions> ReadSchedulerOptions(const SchedulerFlags& flags) {
  if (!(flags.peer_timeout_seconds >= 0.1 && flags.peer_timeout_seconds <= 86400)) {
    return Invalid("--peer-timeout must lie between 0.1 and 86400 seconds");
  }
  scheduler::SchedulerOptions options{.pacing = !flags.no_pacing,
                                      .discovery = !flags.no_discovery,
                                      .steering = !flags.no_steering,
                                      .peer_timeout = absl::Seconds(flags.peer_timeout_seconds),
                                      .seed = std::random_device()()};
  if (!flags.quiet) options.log = Log;
  if (!flags.topology.empty()) {
    options.reload = [path = flags.topology] { return planning::LoadTopology(path); };
    BANYAN_ASSIGN_OR_RETURN(options.topology, options.reload());
  }
  return options;
}

absl::Status WriteAddress(const std::string& path, const std::string& address) {
  std::ofstream file(path);
  file << address << '\n' << std::flush;
  if (!file) return Invalid("cannot write --address-file ", Quoted(path));
  return absl::OkStatus();
}

// Lingering keeps a scheduler that has been told to stop until its jobs are saved, and for a moment
// more: a launcher stops all of a job's processes at about the same time.
class Lingering {
 public:
  Lingering(scheduler::Scheduler& scheduler, absl::Time now)
      : scheduler_(scheduler), limit_(now + net::kDefaultTimeout) {
    scheduler.SaveAll(now);
    saving_ = scheduler.AnyIsSaving();
  }

  absl::Time Until(absl::Time now) {
    if (std::exchange(saving_, scheduler_.AnyIsSaving()) || saving_) end_ = now + absl::Seconds(2);
    return std::min(end_, limit_);
  }

 private:
  const scheduler::Scheduler& scheduler_;
  const absl::Time limit_;
  bool saving_;
  absl::Time end_ = absl::InfinitePast();
};

// A daemon that is stopped while it waits for the scheduler has done nothing wrong.
absl::Status UnlessStopped(const absl::Status& status) {
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

absl::StatusOr<std::unique_ptr<Monitor>> StartMonitor(const MonitorFlags& flags,
                                                      const net::MemberOptions& member) {
  return Monitor::Start(flags, Monitor::Daemon::kMember, member.key, member.network.insecure);
}

// Returns null for a relay that forwards in user space.
absl::StatusOr<std::unique_ptr<net::ForwardingPlane>> OpenPlane(const std::string& forwarding,
                                                                const net::MemberOptions& member) {
  if (forwarding == "user") {
    net::RemoveStaleKernelPlane();
    return nullptr;
  }
  if (forwarding != "kernel")
    return Invalid("--forwarding must be user or kernel, not ", Quoted(forwarding));
  if (member.key.tls() != nullptr)
    return Invalid("--forwarding kernel cannot go with TLS, since datagrams are not encrypted");
  return WithContext(net::LoadKernelPlane(), "--forwarding kernel");
}

struct Served {
  absl::Status outcome;
  bool replaced = false;  // The flag is that of Server::replaced.
};

Served ServeJob(const net::MemberOptions& member_options, server::ServerOptions options,
                Monitor& monitor, bool quiet, const std::stop_token& stop) {
  const auto runtime = net::MemberRuntime::Connect(member_options, stop);
  if (!runtime.ok()) return {UnlessStopped(runtime.status())};
  if (!quiet)
    Log(absl::StrCat("serving job ", Quoted(options.job), " at ", (*runtime)->DescribeListening()));
  if (options.gpu != nullptr) (*runtime)->SettleNear(options.gpu->pci_address());
  BackgroundThread disk((*runtime)->loop());
  options.background = std::bind_front(&BackgroundThread::Run, &disk);
  FeedKeeper keeper(member_options);
  options.keep_feed = [&] { keeper.Start(); };
  server::Server server((*runtime)->context(), std::move(options));
  const Monitor::Watch watch(monitor, (*runtime)->loop(), server);
  const absl::Status outcome = (*runtime)->Run(server, stop);
  return {outcome, server.replaced()};
}

}  // namespace

absl::Status RunScheduler(const SchedulerFlags& flags) {
  SignalWatcher signals;
  BANYAN_ASSIGN_OR_RETURN(const net::ClusterKey key,
                          worker::ReadClusterKey(worker::Settings().With(
                              "insecure", flags.network.insecure ? "1" : "0")));
  BANYAN_ASSIGN_OR_RETURN(scheduler::SchedulerOptions options, ReadSchedulerOptions(flags));
  BANYAN_ASSIGN_OR_RETURN(const net::ListenChoice listen,
                          ChooseSchedulerListen(flags.network, key.strong()));
  options.loopback_only = net::IsLoopback(listen.bind.host);

  BANYAN_ASSIGN_OR_RETURN(
      const std::unique_ptr<Monitor> monitor,
      Monitor::Start(flags.monitor, Monitor::Daemon::kScheduler, key, flags.network.insecure));
  net::EventLoop loop;
  scheduler::ControlServer server(loop);
  scheduler::Scheduler scheduler(std::move(options), key, server);
  BANYAN_ASSIGN_OR_RETURN(const uint16_t port,
                          server.Listen(listen.bind, scheduler, key.tls().get()));
  if (!flags.address_file.empty()) {
    const bool unnamed = net::IsWildcard(listen.bind.host) && listen.host_only;
    BANYAN_RETURN_IF_ERROR(
        WriteAddress(flags.address_file,
                     net::JoinHostPort(unnamed ? net::HostName() : listen.advertise.host,
                                       listen.advertise.port != 0 ? listen.advertise.port : port)));
  }
  if (!flags.quiet) {
    Log(absl::StrCat("listening on ", net::JoinHostPort(listen.bind.host, port),
                     flags.topology.empty() ? ", with no topology" : ", with " + flags.topology));
  }

  signals.OnHangUp([&] { loop.Post([&] { scheduler.Reload().IgnoreError(); }); });
  const absl::Cleanup forget_handler = [&] { signals.OnHangUp(nullptr); };
  const std::stop_callback on_stop(signals.stop(), [&] { loop.Post([] {}); });
  const Monitor::Watch watch(*monitor, loop, scheduler);
  std::optional<Lingering> lingering;
  loop.Run([&](absl::Time now) {
    if (!lingering && signals.stop().stop_requested()) lingering.emplace(scheduler, now);
    const absl::Time wake = scheduler.Poll(now);
    if (!lingering) return wake;
    const absl::Time end = lingering->Until(now);
    if (now >= end) loop.Stop();
    return std::min(wake, end);
  });
  return absl::OkStatus();
}

absl::Status RunRelay(const RelayFlags& flags) {
  const SignalWatcher signals;
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions member_options,
                          worker::ReadMemberOptions(worker::Settings()));
  relay::RelayOptions options;
  BANYAN_ASSIGN_OR_RETURN(options.memory_bytes, WithContext(ParseSize(flags.memory), "--memory"));
  if (!flags.max_rate.empty()) {
    BANYAN_ASSIGN_OR_RETURN(options.throughput_cap,
                            WithContext(ParseRate(flags.max_rate), "--max-rate"));
  }
  BANYAN_ASSIGN_OR_RETURN(const auto monitor, StartMonitor(flags.monitor, member_options));
  BANYAN_ASSIGN_OR_RETURN(const auto plane, OpenPlane(flags.forwarding, member_options));
  const auto runtime = net::MemberRuntime::Connect(member_options, signals.stop());
  if (!runtime.ok()) return UnlessStopped(runtime.status());
  if (!flags.quiet) Log("taking data at " + (*runtime)->DescribeListening());
  net::MemberContext context = (*runtime)->context();
  for (net::EngineContext& engine : context.engines) engine.multicasts.plane = plane.get();
  relay::Relay relay(std::move(context), options);
  const Monitor::Watch watch(*monitor, (*runtime)->loop(), relay);
  return (*runtime)->Run(relay, signals.stop());
}

absl::Status RunServer(const ServerFlags& flags) {
  // A limit on the size of files then costs only the checkpoint, with an error that names it.
  std::signal(SIGXFSZ, SIG_IGN);
  const SignalWatcher signals;
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions member_options,
                          worker::ReadMemberOptions(worker::Settings()));
  server::ServerOptions options{
      .job = worker::ReadJobName(worker::Settings()), .standby = flags.standby, .log = Log};
  BANYAN_RETURN_IF_ERROR(ReadServerSettings(worker::Settings(), options));
  BANYAN_ASSIGN_OR_RETURN(options.gpu, gpu::OpenNamedDevice(flags.device, 0));
  // Kernels that cannot load show now, and not when a job has come.
  if (options.gpu != nullptr) BANYAN_RETURN_IF_ERROR(gpu::Lane::Create(*options.gpu).status());
  BANYAN_ASSIGN_OR_RETURN(const auto monitor, StartMonitor(flags.monitor, member_options));
  while (true) {
    const auto [outcome, replaced] =
        ServeJob(member_options, options, *monitor, flags.quiet, signals.stop());
    // Another try would not mend these errors.
    const bool hopeless = absl::IsInvalidArgument(outcome) || absl::IsPermissionDenied(outcome) ||
                          absl::IsUnauthenticated(outcome);
    if (!(flags.stay || replaced) || hopeless || signals.stop().stop_requested()) return outcome;
    Log(absl::StrCat(outcome.ok() ? "the job has finished" : outcome.message(),
                     "; staying for the next"));
    if (!outcome.ok() && !replaced) absl::SleepFor(absl::Seconds(1));
  }
}

}  // namespace banyan::cli
