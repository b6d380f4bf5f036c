#include "cli/run.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/system.h"
#include "cli/status_view.h"
#include "cli/supervisor.h"
#include "net/control/connect.h"
#include "net/io/address.h"
#include "scheduler/topology/topology_file.h"
#include "worker/join_options.h"

namespace banyan {
namespace {

constexpr uint32_t kMostProcesses = 1024;
constexpr absl::Duration kTimeToStart = absl::Seconds(60);
constexpr absl::Duration kStartPeriod = absl::Milliseconds(5);
// After one process fails, the others get this long to print why the job ended.
constexpr absl::Duration kTimeToExplain = absl::Seconds(2);

// For PyTorch's own rendezvous.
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

class LocalJob {
 public:
  LocalJob(const RunFlags& flags, std::vector<std::string> hosts, std::vector<std::string> relays)
      : flags_(flags), hosts_(std::move(hosts)), relays_(std::move(relays)) {
    // Other users of this machine can reach loopback too.
    if (!ClusterKey::FromEnvironment().secret()) {
      setenv("BANYAN_TOKEN", absl::BytesToHexString(ClusterKey::Nonce()).c_str(), 1);
    }
    shared_ = {{"BANYAN_JOB", ReadJobName(Settings())},
               {"BANYAN_WORKERS", absl::StrCat(flags.workers)},
               {"BANYAN_SHARDS", absl::StrCat(flags.shards)},
               {"BANYAN_TOPOLOGY", flags.topology},
               {"BANYAN_LISTEN", ""},
               {"BANYAN_ADVERTISE", ""},
               {"BANYAN_INTERFACE", ""}};
  }

  absl::Status Run() {
    BANYAN_RETURN_IF_ERROR(StartScheduler());
    BANYAN_RETURN_IF_ERROR(StartRelaysAndShards());
    BANYAN_RETURN_IF_ERROR(StartWorkers());
    // The command may run for as long as it likes; its own waits have deadlines.
    BANYAN_RETURN_IF_ERROR(Await([&] { return Ended(first_worker_); }, absl::InfiniteDuration()));

    // A command that never joined leaves the shards waiting, and they are simply stopped.
    BANYAN_ASSIGN_OR_RETURN(proto::Status status, GetStatus());
    if (status.ended_jobs().empty()) return absl::OkStatus();
    BANYAN_RETURN_IF_ERROR(Await([&] { return Ended(first_shard_); }, kTimeToStart));
    if (!flags_.summary) return absl::OkStatus();
    BANYAN_ASSIGN_OR_RETURN(status, GetStatus());
    PrintLine(TrafficSummary(*status.ended_jobs().rbegin()));
    return absl::OkStatus();
  }

 private:
  absl::Status StartDaemon(std::string name, std::vector<std::string> arguments,
                           int descriptor = -1) {
    std::error_code error;
    arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe", error));
    arguments.emplace_back("--quiet");
    return supervisor_.Start(std::move(name), arguments, shared_, descriptor).status();
  }

  absl::Status StartScheduler() {
    std::array<int, 2> pipe{};
    if (pipe2(pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
      return absl::ErrnoToStatus(errno, "cannot make a pipe");
    }
    const absl::Cleanup close_pipe = [&] { std::ranges::for_each(pipe, close); };
    BANYAN_RETURN_IF_ERROR(StartDaemon("the scheduler",
                                       {"scheduler", "--listen=127.0.0.1:0", "--no-pacing",
                                        absl::StrCat("--address-file=/proc/self/fd/", pipe[1])},
                                       pipe[1]));
    std::array<char, 64> line{};
    ssize_t size = 0;
    BANYAN_RETURN_IF_ERROR(
        Await([&] { return (size = read(pipe[0], line.data(), line.size())) > 0; }, kTimeToStart,
              kStartPeriod));
    shared_["BANYAN_SCHEDULER"].assign(line.data(), size - 1);
    return absl::OkStatus();
  }

  absl::Status StartRelaysAndShards() {
    for (const std::string& node : relays_) {
      BANYAN_RETURN_IF_ERROR(StartDaemon("relay " + node, {"relay", "--node=" + node}));
    }
    first_shard_ = supervisor_.children().size();
    const size_t first_host = hosts_.size() - std::min<size_t>(flags_.shards, hosts_.size());
    for (uint32_t shard = 0; shard < flags_.shards; ++shard) {
      const std::string& node = hosts_[(first_host + shard) % hosts_.size()];
      BANYAN_RETURN_IF_ERROR(StartDaemon("the shard on " + node, {"server", "--node=" + node}));
    }
    // So that the first plan has all the relays.
    const auto registered = [&] {
      const absl::StatusOr<proto::Status> status = GetStatus();
      return status.ok() && status->missing_relays().empty();
    };
    return relays_.empty() ? absl::OkStatus() : Await(registered, kTimeToStart, 4 * kStartPeriod);
  }

  absl::Status StartWorkers() {
    BANYAN_ASSIGN_OR_RETURN(const uint16_t port, FreePort());
    first_worker_ = supervisor_.children().size();
    Supervisor::Environment environment = shared_;
    environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] = absl::StrCat(flags_.workers);
    environment["MASTER_ADDR"] = "127.0.0.1";
    environment["MASTER_PORT"] = absl::StrCat(port);
    for (uint32_t rank = 0; rank < flags_.workers; ++rank) {
      environment["BANYAN_RANK"] = environment["RANK"] = environment["LOCAL_RANK"] =
          absl::StrCat(rank);
      environment["BANYAN_NODE"] = hosts_[rank % hosts_.size()];
      BANYAN_RETURN_IF_ERROR(
          supervisor_.Start(absl::StrCat("worker ", rank), flags_.command, environment).status());
    }
    return absl::OkStatus();
  }

  // Whether all children from this index on have ended.
  bool Ended(size_t first) const {
    return std::ranges::all_of(std::span(supervisor_.children()).subspan(first),
                               [](const auto& child) { return child.wait_status.has_value(); });
  }

  // An error where a child fails, a signal comes or the time runs out first.
  absl::Status Await(const std::function<bool()>& condition, absl::Duration timeout,
                     absl::Duration period = absl::Seconds(60)) {
    const bool in_time = supervisor_.WaitUntil(
        [&] { return supervisor_.first_failure() != nullptr || condition(); }, timeout, period);
    if (supervisor_.interrupted()) return absl::CancelledError("interrupted");
    if (!in_time) {
      return absl::DeadlineExceededError("the daemons did not start or stop within " +
                                         absl::FormatDuration(timeout));
    }
    const Supervisor::Child* failure = supervisor_.first_failure();
    if (failure == nullptr) return absl::OkStatus();
    if (first_worker_ > 0)
      supervisor_.WaitUntil([&] { return Ended(first_worker_); }, kTimeToExplain);
    // A worker's own failure fails the shards too, and they may well be gone first.
    const auto bad_usage = std::ranges::find(supervisor_.children(), W_EXITCODE(2, 0),
                                             &Supervisor::Child::wait_status);
    if (bad_usage != supervisor_.children().end()) return Invalid(bad_usage->DescribeEnd());
    return absl::AbortedError(failure->DescribeEnd());
  }

  absl::StatusOr<proto::Status> GetStatus() {
    proto::ClientMessage request;
    request.mutable_get_status();
    BANYAN_ASSIGN_OR_RETURN(const proto::SchedulerMessage answer,
                            AskScheduler(shared_["BANYAN_SCHEDULER"], ClusterKey::FromEnvironment(),
                                         absl::Seconds(5), std::move(request)));
    return answer.status();
  }

  const RunFlags& flags_;
  const std::vector<std::string> hosts_;
  const std::vector<std::string> relays_;
  Supervisor supervisor_;
  Supervisor::Environment shared_;
  // The children are the scheduler, the relays, the shards and the workers, in that order.
  size_t first_shard_ = 0;
  size_t first_worker_ = 0;
};

}  // namespace

absl::Status RunJob(const RunFlags& flags) {
  if (flags.command.empty()) return Invalid("give the workers' command after --");
  std::vector<std::string> hosts = {HostName()};
  std::vector<std::string> relays;
  if (!flags.topology.empty()) {
    BANYAN_ASSIGN_OR_RETURN(const Topology topology, LoadTopology(flags.topology));
    hosts = topology.HostNames();
    relays = topology.RelayNames();
    if (hosts.empty()) return Invalid(flags.topology, " has no hosts");
  }
  // Job options are checked here once, rather than by every worker.
  const Settings settings({{"rank", "0"},
                           {"workers", absl::StrCat(flags.workers)},
                           {"shards", absl::StrCat(flags.shards)}});
  BANYAN_RETURN_IF_ERROR(ReadWorkerRegistration(settings).status());
  if (flags.workers + flags.shards + relays.size() > kMostProcesses) {
    return Invalid("the workers, shards and relays add up to more than ", kMostProcesses,
                   " processes, the limit for one machine");
  }
  return LocalJob(flags, std::move(hosts), std::move(relays)).Run();
}

}  // namespace banyan
