#include "cli/lab.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/local_cluster.h"
#include "lab/network/lab.h"
#include "lab/network/traffic.h"

namespace banyan::cli {
namespace {

using lab::Lab;
using lab::LabPlan;
using lab::LinkCounters;

// Returns the hosts' names as the topology spells them.
absl::StatusOr<std::vector<std::string>> ReadHosts(const planning::Topology& topology,
                                                   std::string_view flag,
                                                   const std::string& hostlist) {
  if (hostlist.empty()) return std::vector<std::string>();
  BANYAN_ASSIGN_OR_RETURN(const auto hosts, WithContext(topology.ResolveHosts(hostlist), flag));
  return topology.Names(hosts);
}

absl::StatusOr<LocalJob> PlaceJob(const LabRunFlags& flags, const std::vector<std::string>& command,
                                  const planning::Topology& topology) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> worker_hosts,
                          ReadHosts(topology, "--worker-hosts", flags.worker_hosts));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> shard_hosts,
                          ReadHosts(topology, "--shard-hosts", flags.shard_hosts));
  RunFlags sizes = flags.job;
  if (!flags.shards_given && !shard_hosts.empty()) sizes.shards = shard_hosts.size();
  BANYAN_ASSIGN_OR_RETURN(LocalJob job, LocalJob::Place(sizes, command, topology.HostNames(),
                                                        topology.RelayNames().size()));
  if (!worker_hosts.empty()) job.worker_hosts = Deal(worker_hosts, sizes.workers);
  if (!shard_hosts.empty()) job.shard_hosts = Deal(shard_hosts, sizes.shards);
  return job;
}

absl::Status WithCluster(const lab::LabPlan& plan, bool hide_topology,
                         const std::function<absl::Status(LocalCluster&)>& action) {
  BANYAN_ASSIGN_OR_RETURN(const lab::Lab lab, lab::Lab::Create(plan));
  LocalCluster cluster(hide_topology ? "" : lab::Lab::TopologyFile(), &lab);
  BANYAN_RETURN_IF_ERROR(
      cluster.Start(hide_topology ? std::vector<std::string>() : plan.topology.RelayNames()));
  BANYAN_RETURN_IF_ERROR(lab::Lab::Publish(cluster.variables()));
  return action(cluster);
}

std::string CountersAsJson(const planning::Topology& topology,
                           const std::vector<lab::LinkCounters>& all) {
  nlohmann::ordered_json links = nlohmann::ordered_json::array();
  for (const lab::LinkCounters& counters : all) {
    links.push_back({{"from", Printable(topology.name(counters.from))},
                     {"to", Printable(topology.name(counters.to))},
                     {"bytes", counters.bytes},
                     {"packets", counters.packets}});
  }
  return nlohmann::ordered_json{{"links", links}}.dump();
}

std::string CountersAsText(const planning::Topology& topology,
                           const std::vector<lab::LinkCounters>& all) {
  int width = 4;
  for (const planning::Node& node : topology.nodes())
    width = std::max<int>(width, node.name.size());
  std::string text =
      absl::StrFormat("%-*s  %-*s  %14s  %10s", width, "From", width, "To", "Bytes", "Packets");
  for (const lab::LinkCounters& counters : all) {
    absl::StrAppendFormat(&text, "\n%-*s  %-*s  %14d  %10d", width,
                          Printable(topology.name(counters.from)), width,
                          Printable(topology.name(counters.to)), counters.bytes, counters.packets);
  }
  return text;
}

}  // namespace

absl::Status RunLabJob(const LabRunFlags& flags, const std::vector<std::string>& command) {
  BANYAN_ASSIGN_OR_RETURN(const lab::LabPlan plan,
                          lab::LabPlan::Load(flags.job.topology, flags.bridged));
  BANYAN_ASSIGN_OR_RETURN(const LocalJob job, PlaceJob(flags, command, plan.topology));
  return WithCluster(plan, flags.hide_topology,
                     [&](LocalCluster& cluster) { return cluster.Run(job); });
}

absl::Status RunLabShell(const LabRunFlags& flags, std::vector<std::string> command) {
  BANYAN_ASSIGN_OR_RETURN(const lab::LabPlan plan,
                          lab::LabPlan::Load(flags.job.topology, flags.bridged));
  // Inside the lab, neither this id nor this process group can be seen.
  const pid_t pid = getpid();
  const bool interactive = command.empty();
  // In a pipeline, the terminal may be another command's to read.
  const bool with_terminal =
      tcgetpgrp(STDIN_FILENO) == getpgrp() && (interactive || isatty(STDOUT_FILENO) != 0);
  if (interactive) {
    const char* shell = std::getenv("SHELL");
    command = {shell != nullptr && *shell != '\0' ? shell : "/bin/sh"};
  }
  return WithCluster(plan, flags.hide_topology, [&](LocalCluster& cluster) {
    if (interactive) {
      Log(absl::StrCat("up until this shell exits; from another terminal, give --lab ", pid));
    }
    return cluster.RunBeside(command, with_terminal);
  });
}

absl::Status RunLabExec(std::optional<pid_t> lab, const std::string& node,
                        std::vector<std::string> command) {
  if (command.empty()) return Invalid("give the command after --");
  BANYAN_ASSIGN_OR_RETURN(const lab::Lab opened, lab::Lab::Open(lab));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId id, opened.topology().Resolve(node));
  BANYAN_ASSIGN_OR_RETURN(lab::Lab::Variables variables, lab::Lab::Published());
  variables["BANYAN_NODE"] = opened.topology().name(id);
  variables["BANYAN_INTERFACE"] = opened.InterfacesOf(id);
  for (const auto& [name, value] : variables) {
    value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
  }
  if (!opened.Enter(id)) return absl::ErrnoToStatus(errno, "cannot enter " + Quoted(node));
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  const int error = errno;
  return Invalid("cannot run ", Quoted(command.front()), ": ", std::strerror(error));
}

absl::Status RunLabLink(std::optional<pid_t> lab, const LabLinkFlags& flags) {
  if (flags.down ? flags.up : !flags.up && flags.rate.empty() && flags.delay.empty()) {
    return Invalid("give --rate RATE, --delay TIME, or one of --down and --up");
  }
  absl::Duration delay;
  if (!flags.delay.empty() && (!absl::ParseDuration(flags.delay, &delay) ||
                               delay < absl::ZeroDuration() || delay > lab::kMaxLabDelay)) {
    return Invalid("--delay takes a time with its unit, such as 25ms, from 0 to ",
                   absl::FormatDuration(lab::kMaxLabDelay), ", not ", Quoted(flags.delay));
  }
  BANYAN_ASSIGN_OR_RETURN(
      const Rate rate, WithContext(flags.rate.empty() ? Rate() : ParseRate(flags.rate), "--rate"));
  BANYAN_ASSIGN_OR_RETURN(const lab::Lab opened, lab::Lab::Open(lab));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId a, opened.topology().Resolve(flags.a));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId b, opened.topology().Resolve(flags.b));
  const std::optional<planning::LinkId> link = opened.topology().FindLink(a, b);
  if (!link) return Invalid("there is no link between ", Quoted(flags.a), " and ", Quoted(flags.b));
  if (!flags.rate.empty()) BANYAN_RETURN_IF_ERROR(opened.SetRate(*link, rate));
  if (!flags.delay.empty()) BANYAN_RETURN_IF_ERROR(opened.SetDelay(*link, delay));
  return flags.up || flags.down ? opened.SetUp(*link, flags.up) : absl::OkStatus();
}

absl::Status RunLabTraffic(std::optional<pid_t> lab, const LabTrafficFlags& flags) {
  BANYAN_ASSIGN_OR_RETURN(const Rate rate, WithContext(ParseRate(flags.rate), "--rate"));
  if (!(flags.seconds >= 0)) return Invalid("--seconds must be a number, from 0 up");
  BANYAN_ASSIGN_OR_RETURN(const lab::Lab opened, lab::Lab::Open(lab));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId from, opened.topology().Resolve(flags.from));
  BANYAN_ASSIGN_OR_RETURN(const planning::NodeId to, opened.topology().Resolve(flags.to));
  if (from == to) return Invalid("give two different nodes");
  return lab::SendTraffic(
      from, to, rate, flags.seconds > 0 ? absl::Seconds(flags.seconds) : absl::InfiniteDuration());
}

absl::Status RunLabCounters(std::optional<pid_t> lab, bool json) {
  BANYAN_ASSIGN_OR_RETURN(const lab::Lab opened, lab::Lab::Open(lab));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<lab::LinkCounters> all, opened.Counters());
  PrintLine(json ? CountersAsJson(opened.topology(), all) : CountersAsText(opened.topology(), all));
  return absl::OkStatus();
}

}  // namespace banyan::cli
