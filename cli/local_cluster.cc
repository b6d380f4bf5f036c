#include "cli/local_cluster.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/server_settings.h"
#include "cli/status_view.h"
#include "lab/network/names.h"
#include "net/control/connect.h"
#include "net/control/registration.h"
#include "net/io/address.h"
#include "net/monitor/http_server.h"
#include "server/server.h"
#include "worker/join_options.h"

namespace banyan::cli {
namespace {

constexpr uint32_t kMaxProcesses = 1024;
constexpr absl::Duration kTimeToStart = absl::Seconds(60);
constexpr absl::Duration kStartPeriod = absl::Milliseconds(5);
// After one process fails, the others get this long to print why the job ended.
constexpr absl::Duration kTimeToExplain = absl::Seconds(2);
// PyTorch's default port is free: a lab's nodes are new, and the kernel hands out only higher ones.
constexpr uint16_t kLabMasterPort = 29500;

// The port is for PyTorch's own rendezvous.
absl::StatusOr<uint16_t> FreePort() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return absl::ErrnoToStatus(errno, "cannot open a socket");
  const absl::Cleanup close_probe = [probe] { close(probe); };
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  if (bind(probe, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return absl::ErrnoToStatus(errno, "cannot find a free port on loopback");
  }
  return ntohs(address.sin_port);
}

std::vector<std::string> DaemonCommand(std::vector<std::string> arguments) {
  std::error_code error;
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe", error));
  arguments.emplace_back("--quiet");
  return arguments;
}

absl::Status FailureOf(const Supervisor::Child& child) {
  if (child.wait_status == W_EXITCODE(2, 0)) return Invalid(child.DescribeEnd());
  return absl::AbortedError(child.DescribeEnd());
}

}  // namespace

std::vector<std::string> Deal(const std::vector<std::string>& hosts, size_t count, size_t first) {
  std::vector<std::string> dealt(count);
  for (size_t index = 0; index < count; ++index)
    dealt[index] = hosts[(first + index) % hosts.size()];
  return dealt;
}

absl::StatusOr<LocalJob> LocalJob::Place(const RunFlags& flags, std::vector<std::string> command,
                                         const std::vector<std::string>& hosts, size_t relays) {
  if (command.empty()) return Invalid("give the workers' command after --");
  if (hosts.empty()) return Invalid(flags.topology, " has no hosts");
  // Job options are checked here once, rather than by every worker.
  const worker::Settings settings({{"rank", "0"},
                                   {"workers", absl::StrCat(flags.workers)},
                                   {"shards", absl::StrCat(flags.shards)}});
  BANYAN_ASSIGN_OR_RETURN(const proto::Registration registration,
                          worker::ReadWorkerRegistration(settings));
  server::ServerOptions shard;
  BANYAN_RETURN_IF_ERROR(ReadServerSettings(settings, shard));
  BANYAN_RETURN_IF_ERROR(worker::ReadMemberOptions(settings).status());
  if (flags.workers + flags.shards + relays > kMaxProcesses) {
    return Invalid("the workers, shards and relays add up to more than ", kMaxProcesses,
                   " processes, the limit for one machine");
  }
  const size_t first_shard_host = hosts.size() - std::min<size_t>(flags.shards, hosts.size());
  return LocalJob{.command = std::move(command),
                  .worker_hosts = Deal(hosts, flags.workers),
                  .shard_hosts = Deal(hosts, flags.shards, first_shard_host),
                  .summary = flags.summary,
                  .checkpoints = !shard.checkpoints.folder.empty(),
                  .spare_workers = flags.workers -
                                   net::JobOptions::Of(registration.options()).workers_to_start()};
}

LocalCluster::LocalCluster(const std::string& topology_file, const lab::Lab* lab) : lab_(lab) {
  // Other users of this machine can reach loopback too, and a lab's members listen beyond it.
  if (absl::StripAsciiWhitespace(worker::Settings().Text("token")).empty()) {
    setenv("BANYAN_TOKEN", absl::BytesToHexString(net::ClusterKey::Nonce()).c_str(), 1);
  }
  variables_ = {{"BANYAN_TOKEN", worker::Settings().Text("token")},
                {"BANYAN_TOPOLOGY", topology_file},
                {"BANYAN_LISTEN", ""},
                {"BANYAN_ADVERTISE", ""},
                {"BANYAN_INTERFACE", ""},
                {"BANYAN_HTTP", ""},
                {"BANYAN_HEALTH", ""},
                {"BANYAN_STAY", ""},
                {"BANYAN_STANDBY", ""}};
  // Without a lab, the relays share this machine's kernel and have no links between them.
  variables_[lab_ != nullptr ? "BANYAN_LAB" : "BANYAN_FORWARDING"] = "";
  // The job stays on loopback, or in its lab, unless it asks for the cards.
  if (worker::Settings().Text("transport") != "rdma" &&
      worker::Settings().Text("rdma-devices").empty())
    variables_["BANYAN_RDMA_DEVICES"] = "none";
}

absl::Status LocalCluster::Start(const std::vector<std::string>& relays) {
  BANYAN_RETURN_IF_ERROR(StartScheduler());
  if (lab_ != nullptr) variables_["GLOO_SOCKET_IFNAME"] = lab::kDataInterface;
  for (const std::string& node : relays) {
    BANYAN_RETURN_IF_ERROR(
        StartIn(node, "relay " + node, DaemonCommand({"relay", "--node=" + node}), variables_));
  }
  // Waiting for the relays lets the first plan have them all.
  const auto registered = [&] {
    const absl::StatusOr<proto::Status> status = GetStatus();
    return status.ok() && status->missing_relays().empty();
  };
  return relays.empty() ? absl::OkStatus() : Await(registered, kTimeToStart, 4 * kStartPeriod);
}

absl::Status LocalCluster::Run(const LocalJob& job) {
  variables_["BANYAN_JOB"] = worker::ReadJobName(worker::Settings());
  variables_["BANYAN_WORKERS"] = absl::StrCat(job.worker_hosts.size());
  variables_["BANYAN_SHARDS"] = absl::StrCat(job.shard_hosts.size());
  const size_t first_shard = supervisor_.children().size();
  for (const std::string& node : job.shard_hosts) {
    BANYAN_RETURN_IF_ERROR(StartIn(node, "the shard on " + node,
                                   DaemonCommand({"server", "--node=" + node}), variables_));
  }
  spare_workers_ = job.spare_workers;
  BANYAN_RETURN_IF_ERROR(StartWorkers(job));
  // The command may run for as long as it likes; its own waits have deadlines.
  absl::Status outcome = Await([&] { return Ended(first_worker_); }, absl::InfiniteDuration());
  if (!outcome.ok() && job.checkpoints) {
    const bool asked = supervisor_.interruption() == SIGTERM;
    const absl::Status saved = StopShards(first_shard);
    const proto::Status status = GetStatus().value_or(proto::Status());
    for (const proto::Status::Job& stopped : status.jobs()) {
      if (stopped.has_checkpoint())
        Log("the newest checkpoint has " + Counted(stopped.checkpoint(), "round"));
    }
    return asked ? saved : outcome;
  }
  BANYAN_RETURN_IF_ERROR(outcome);
  for (const size_t failed : supervisor_.failures()) {
    Log(absl::StrCat("warning: ", supervisor_.children()[failed].DescribeEnd(),
                     ", and the job went on without it"));
  }

  // A command that never joined, or did not close its workers, leaves the shards waiting.
  BANYAN_ASSIGN_OR_RETURN(proto::Status status, GetStatus());
  if (status.ended_jobs().empty() && !job.checkpoints) return absl::OkStatus();
  BANYAN_RETURN_IF_ERROR(job.checkpoints ? StopShards(first_shard)
                                         : Await([&] { return Ended(first_shard); }, kTimeToStart));
  if (!job.summary) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(status, GetStatus());
  if (!status.ended_jobs().empty()) PrintLine(TrafficSummary(*status.ended_jobs().rbegin()));
  return absl::OkStatus();
}

absl::Status LocalCluster::StopShards(size_t first_shard) {
  // The shards have deadlines of their own.
  supervisor_.Stop(first_shard, first_worker_, absl::InfiniteDuration());
  if (supervisor_.interruption() != 0) return absl::CancelledError("interrupted");
  const std::span shards =
      std::span(supervisor_.children()).subspan(first_shard, first_worker_ - first_shard);
  const auto failed = std::ranges::find_if(shards, &Supervisor::Child::failed);
  return failed == shards.end() ? absl::OkStatus() : FailureOf(*failed);
}

const Supervisor::Child* LocalCluster::Failure() const {
  const std::vector<size_t>& failures = supervisor_.failures();
  const auto is_daemon = [&](size_t index) { return first_worker_ == 0 || index < first_worker_; };
  const bool fatal = failures.size() > spare_workers_ || std::ranges::any_of(failures, is_daemon);
  return fatal ? &supervisor_.children()[failures.front()] : nullptr;
}

absl::Status LocalCluster::RunBeside(const std::vector<std::string>& command, bool with_terminal) {
  BANYAN_ASSIGN_OR_RETURN(const size_t index, supervisor_.Start("the command", command, variables_,
                                                                {.takes_terminal = with_terminal}));
  if (!supervisor_.WaitUntil([&] { return Ended(index); }, absl::InfiniteDuration(),
                             absl::Seconds(60))) {
    return absl::CancelledError("interrupted");
  }
  const Supervisor::Child& child = supervisor_.children()[index];
  return child.failed() ? FailureOf(child) : absl::OkStatus();
}

absl::Status LocalCluster::StartIn(const std::string& node, std::string name,
                                   const std::vector<std::string>& command,
                                   Supervisor::Environment environment) {
  Supervisor::StartOptions options;
  if (lab_ != nullptr) {
    const planning::NodeId id = *lab_->topology().Resolve(node);
    environment["BANYAN_INTERFACE"] = lab_->InterfacesOf(id);
    options.prepare = [lab = lab_, id] { return lab->Enter(id); };
  }
  return supervisor_.Start(std::move(name), command, environment, options).status();
}

absl::Status LocalCluster::StartScheduler() {
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  }
  const absl::Cleanup close_pipe = [&] { std::ranges::for_each(pipe, close); };
  std::vector<std::string> arguments = {
      "scheduler",
      absl::StrCat("--listen=", lab_ != nullptr ? lab::kHubAddress : "127.0.0.1", ":0"),
      absl::StrCat("--address-file=/proc/self/fd/", pipe[1])};
  if (lab_ == nullptr) arguments.emplace_back("--no-pacing");
  if (const std::string http = worker::Settings().Text("http"); !http.empty()) {
    arguments.push_back("--http=" + http);
    Log("the page's password is " +
        net::ViewerKey(net::ClusterKey(absl::StripAsciiWhitespace(variables_["BANYAN_TOKEN"]))));
  }
  BANYAN_RETURN_IF_ERROR(supervisor_
                             .Start("the scheduler", DaemonCommand(std::move(arguments)),
                                    variables_, {.shared_descriptor = pipe[1]})
                             .status());
  std::array<char, 64> line{};
  ssize_t size = 0;
  BANYAN_RETURN_IF_ERROR(Await([&] { return (size = read(pipe[0], line.data(), line.size())) > 0; },
                               kTimeToStart, kStartPeriod));
  variables_["BANYAN_SCHEDULER"].assign(line.data(), size - 1);
  return absl::OkStatus();
}

absl::Status LocalCluster::StartWorkers(const LocalJob& job) {
  const std::vector<std::string>& hosts = job.worker_hosts;
  Supervisor::Environment environment = variables_;
  environment["WORLD_SIZE"] = absl::StrCat(hosts.size());
  if (lab_ != nullptr) {
    environment["MASTER_ADDR"] = lab::ControlAddress(*lab_->topology().Resolve(hosts.front()));
    environment["MASTER_PORT"] = absl::StrCat(kLabMasterPort);
  } else {
    BANYAN_ASSIGN_OR_RETURN(const uint16_t port, FreePort());
    environment["MASTER_ADDR"] = "127.0.0.1";
    environment["MASTER_PORT"] = absl::StrCat(port);
  }
  first_worker_ = supervisor_.children().size();
  for (auto host = hosts.begin(); host != hosts.end(); ++host) {
    // Outside a lab, hosts are only names, and all ranks share this machine's devices.
    const auto local = [&](const std::string& other) { return lab_ == nullptr || other == *host; };
    const std::string rank = absl::StrCat(host - hosts.begin());
    environment["BANYAN_RANK"] = environment["RANK"] = rank;
    environment["LOCAL_RANK"] = absl::StrCat(std::count_if(hosts.begin(), host, local));
    environment["LOCAL_WORLD_SIZE"] = absl::StrCat(std::ranges::count_if(hosts, local));
    environment["BANYAN_NODE"] = *host;
    BANYAN_RETURN_IF_ERROR(StartIn(*host, "worker " + rank, job.command, environment));
  }
  return absl::OkStatus();
}

bool LocalCluster::Ended(size_t first) const {
  return std::ranges::all_of(std::span(supervisor_.children()).subspan(first),
                             [](const auto& child) { return child.wait_status.has_value(); });
}

absl::Status LocalCluster::Await(const std::function<bool()>& condition, absl::Duration timeout,
                                 absl::Duration period) {
  const bool in_time =
      supervisor_.WaitUntil([&] { return Failure() != nullptr || condition(); }, timeout, period);
  if (supervisor_.interruption() != 0) return absl::CancelledError("interrupted");
  if (!in_time) {
    return absl::DeadlineExceededError("the daemons did not start or stop within " +
                                       absl::FormatDuration(timeout));
  }
  const Supervisor::Child* failure = Failure();
  if (failure == nullptr) return absl::OkStatus();
  if (first_worker_ > 0)
    supervisor_.WaitUntil([&] { return Ended(first_worker_); }, kTimeToExplain);
  // A worker's own failure fails the shards too, and they may well be gone first.
  const auto bad_usage =
      std::ranges::find(supervisor_.children(), W_EXITCODE(2, 0), &Supervisor::Child::wait_status);
  return FailureOf(bad_usage != supervisor_.children().end() ? *bad_usage : *failure);
}

absl::StatusOr<proto::Status> LocalCluster::GetStatus() {
  BANYAN_ASSIGN_OR_RETURN(const net::ClusterKey key, worker::ReadClusterKey(worker::Settings()));
  proto::ClientMessage request;
  request.mutable_get_status();
  BANYAN_ASSIGN_OR_RETURN(
      const proto::SchedulerMessage answer,
      net::AskScheduler(variables_["BANYAN_SCHEDULER"], key, absl::Seconds(5), std::move(request)));
  return answer.status();
}

}  // namespace banyan::cli
