// This file has the flags of the commands that are, or start, a cluster's processes.
#include <algorithm>

#include "cli/flags/command_line.h"
#include "cli/signals.h"

namespace banyan::cli {
namespace {

bool IsForFeeds(const worker::Setting& setting) {
  constexpr std::array<std::string_view, 6> kAlso = {"job",         "routing",  "transport",
                                                     "connections", "min-rate", "weight"};
  return setting.scope == worker::Setting::Scope::kMember ||
         std::ranges::count(kAlso, setting.name) > 0;
}

constexpr auto kLabSettings = std::to_array<worker::Setting>({
    {"forwarding", "user|kernel", worker::Setting::Scope::kMember,
     "As for `banyan relay`. kernel needs root"},
});

constexpr auto kRunSettings = std::to_array<worker::Setting>({
    {"http", "HOST:PORT", worker::Setting::Scope::kMember,
     "Serve the scheduler's status page and /metrics"},
});

}  // namespace

void CommandLine::AddJobFlags(CLI::App& command, RunFlags& flags) {
  Flag(command, "workers", flags.workers, "N", "How many copies of COMMAND to start", "-n")
      ->required();
  Flag(command, "shards", flags.shards, "S", "How many shards to start");
  Flag(command, "summary", flags.summary, "",
       "At the end, print the shards' traffic beside unicast's");
  AddSettings(command, [](const worker::Setting& setting) {
    return setting.scope == worker::Setting::Scope::kJob || setting.name == "job" ||
           setting.name == "timeout" || setting.name == "io-threads" || setting.name == "trace" ||
           setting.name.starts_with("rdma-") || IsForTls(setting);
  });
  AddSettings(command, Every, kServerSettings);
}

void CommandLine::AddRun() {
  CLI::App& run = Command(app_, "run", "Run a whole job on this machine",
                          [&] { return RunJob(run_, command_); });
  AddJobFlags(run, run_);
  Flag(run, "topology", run_.topology, "FILE",
       "Start this file's relays, and name workers after its first hosts and shards after its "
       "last");
  AddSettings(run, Every, kRunSettings);
  run.usage("banyan run [OPTIONS] -- COMMAND [ARGUMENT...]");
}

void CommandLine::AddMonitorFlags(CLI::App& daemon, MonitorFlags& flags,
                                  const std::string& served) {
  Flag(daemon, "http", flags.http, "HOST:PORT", "Serve " + served + ". See `banyan viewer-key`");
  Flag(daemon, "health", flags.health, "HOST:PORT",
       "Answer gRPC health checks, for the services '' and 'ready'");
}

void CommandLine::AddDaemons() {
  CLI::App& scheduler = Command(app_, "scheduler", "Plan trees and reserve bandwidth for all jobs",
                                [&] { return RunScheduler(scheduler_); });
  Flag(scheduler, "topology", scheduler_.topology, "FILE",
       "The network. Without it, the scheduler finds racks and rates by probes");
  Flag(scheduler, "listen", scheduler_.network.listen, "HOST:PORT",
       "Default: 127.0.0.1:7400. Port 0 takes a free one");
  Flag(scheduler, "interface", scheduler_.network.interface, "NAME|CIDR", "Listen on this network");
  Flag(scheduler, "advertise", scheduler_.network.advertise, "HOST[:PORT]",
       "The address that members dial, where it differs from the one listened on");
  Flag(scheduler, "insecure", scheduler_.network.insecure, "",
       "Without BANYAN_TOKEN, let anybody in, also from beyond loopback");
  AddSettings(scheduler, IsForTls);
  Flag(scheduler, "address-file", scheduler_.address_file, "FILE",
       "Once listening, write the address for --scheduler here");
  Flag(scheduler, "peer-timeout", scheduler_.peer_timeout_seconds, "SECONDS",
       "Take a member for dead after this long a silence");
  Flag(scheduler, "no-pacing", scheduler_.no_pacing, "",
       "Plan and reserve, but do not hold jobs to their rates");
  Flag(scheduler, "no-discovery", scheduler_.no_discovery, "",
       "Send no probes to new hosts. Without --topology, all then hang off one switch");
  Flag(scheduler, "no-steering", scheduler_.no_steering, "",
       "Do not derate the links that deliver less than they are booked for");
  AddMonitorFlags(scheduler, scheduler_.monitor, "the status page, and /metrics for all members");
  Flag(scheduler, "quiet", scheduler_.quiet, "", "Log only errors");

  const auto for_members = [](const worker::Setting& setting) {
    return setting.scope == worker::Setting::Scope::kMember;
  };
  CLI::App& relay = Command(app_, "relay", "Copy and sum chunks on a switch or a spare host",
                            [&] { return RunRelay(relay_); });
  AddSettings(relay, for_members);
  Flag(relay, "memory", relay_.memory, "SIZE", "The most buffer to promise to streams");
  Flag(relay, "max-rate", relay_.max_rate, "RATE", "The throughput that the planner may count on");
  Flag(relay, "forwarding", relay_.forwarding, "user|kernel",
       "Who copies chunks on their way down. kernel loads a BPF program on every port");
  AddMonitorFlags(relay, relay_.monitor, "/metrics");
  Flag(relay, "quiet", relay_.quiet, "", "Log only errors");

  CLI::App& server = Command(app_, "server", "Be one shard of a job, and exit when the job ends",
                             [&] { return RunServer(server_); });
  server.alias("ps");
  AddSettings(server, [&](const worker::Setting& setting) {
    return for_members(setting) || setting.name == "job";
  });
  Flag(server, "standby", server_.standby, "",
       "Follow a shard, and take over if it dies. So does any server beyond the job's --shards");
  AddSettings(server, Every, kServerSettings);
  Flag(server, "device", server_.device, "DEVICE",
       "Where the optimizer keeps its state and runs: cpu, cuda or cuda:N");
  Flag(server, "stay", server_.stay, "",
       "When the job ends, do not exit, but wait for the next of its name");
  AddMonitorFlags(server, server_.monitor, "/metrics");
  Flag(server, "quiet", server_.quiet, "", "Log only errors");
}

void CommandLine::AddWorkers() {
  CLI::App& worker = Group("worker", "Be one rank of a built-in workload: bench, train or sync");
  CLI::App& bench =
      Command(worker, "bench", "Time rounds on fresh data, and check every element",
              [&] { return RunBench(bench_, SignalWatcher(std::vector{SIGTERM}).stop()); });
  Flag(bench, "op", bench_.op, "OP", "pull, allreduce, step, or rows of a table");
  Flag(bench, "size", bench_.size, "SIZE", "Of all the round's tensors together");
  Flag(
      bench, "min-size", bench_.min_size, "SIZE",
      "Sweep all-reduces from this size, doubling up to --size, and print them as nccl-tests does");
  Flag(bench, "dtype", bench_.dtype, "TYPE", "float32, float16 or bfloat16");
  Flag(bench, "device", bench_.device, "DEVICE",
       "Where the tensors lie: cpu, cuda:N, or cuda for the GPUs in turn by rank");
  Flag(bench, "buckets", bench_.buckets, "N", "Split the size into this many tensors and calls");
  Flag(bench, "keys", bench_.keys, "N", "For --op rows: how many rows the table has");
  Flag(bench, "rounds", bench_.rounds, "K", "How many rounds to time");
  Flag(bench, "compute", bench_.compute_seconds, "SECONDS", "Sleep this long before each push");
  Flag(bench, "json", bench_.json, "", "Print a line of JSON for each round");
  AddSettings(bench, Every);

  CLI::App& train = Command(worker, "train", "Train a 784-256-128-10 perceptron", [&] {
    return RunTrain(train_, SignalWatcher(std::vector{SIGTERM}).stop());
  });
  Flag(train, "data", train_.data, "DIR", "The four IDX files, plain or gzipped")->required();
  Flag(train, "epochs", train_.epochs, "E", "Passes over the training images");
  Flag(train, "batch", train_.batch, "N", "Images in a step, over all workers");
  Flag(train, "learning-rate", train_.learning_rate, "RATE", "At the start of a cosine schedule");
  Flag(train, "local-steps", train_.local_steps, "H",
       "Take this many steps alone between rounds, with Nesterov momentum on the shards");
  Flag(train, "compute", train_.compute_seconds, "SECONDS", "Sleep this long in each step");
  Flag(train, "seed", train_.seed, "N", "For the initial weights and the order of images");
  Flag(train, "json", train_.json, "", "Print a line of JSON for each epoch");
  AddSettings(train, Every);

  CLI::App& sync = Command(worker, "sync", "Send a model to many hosts, in versions",
                           [&] { return RunSync(sync_); });
  Flag(sync, "publish", sync_.publish, "PATH",
       "Make this safetensors file or model's folder the feed's next version, and exit once all "
       "subscribers have it");
  Flag(sync, "watch", sync_.watch, "",
       "Stay, and publish PATH again whenever it changes. Only the changes are sent");
  Flag(sync, "subscribe", sync_.subscribe, "DIR",
       "Keep the newest version's files in DIR/current, until stopped");
  // Only Python's Subscriber gives this flag, so the help leaves it out.
  sync.add_option("--select-by", sync_.select_by)->group("");
  Flag(sync, "json", sync_.json, "", "Print a line of JSON for each version");
  AddSettings(sync, IsForFeeds);
}

void CommandLine::AddLab() {
  CLI::App& lab = Group(
      "lab", "Emulate a network on this machine: run, shell, exec, link, traffic or counters");
  CLI::App& run = Command(lab, "run", "Run a whole job on an emulated network", [&] {
    lab_run_.shards_given = lab.get_subcommand("run")->count("--shards") > 0;
    return RunLabJob(lab_run_, command_);
  });
  Flag(run, "topology", lab_run_.job.topology, "FILE", "The network to emulate")->required();
  Flag(run, "worker-hosts", lab_run_.worker_hosts, "HOSTLIST",
       "Each rank's host, in order; a host may repeat. Default: the file's first hosts");
  Flag(run, "shard-hosts", lab_run_.shard_hosts, "HOSTLIST",
       "Each shard's host; without --shards, one shard for each. Default: the file's last hosts");
  AddJobFlags(run, lab_run_.job);
  run.usage("banyan lab run [OPTIONS] -- COMMAND [ARGUMENT...]");

  CLI::App& shell = Command(lab, "shell", "Start only the network, its scheduler and its relays",
                            [&] { return RunLabShell(lab_run_, command_); });
  Flag(shell, "topology", lab_run_.job.topology, "FILE", "The network to emulate")->required();
  for (CLI::App* command : {&run, &shell}) {
    Flag(*command, "hide-topology", lab_run_.hide_topology, "",
         "Give the scheduler no file and start no relay, so that it must find the network itself");
    Flag(*command, "bridged", lab_run_.bridged, "",
         "Make the switches bridges, which show no hops and keep to a spanning tree");
    AddSettings(*command, Every, kLabSettings);
  }
  shell.usage("banyan lab shell [OPTIONS] [-- COMMAND [ARGUMENT...]]");

  CLI::App& exec = Command(lab, "exec", "Run a command in a node, and exit with its status",
                           [&] { return RunLabExec(lab_, lab_node_, command_); });
  exec.add_option("NODE,--node", lab_node_, "A host or a switch")->required();
  exec.usage("banyan lab exec [OPTIONS] NODE -- COMMAND [ARGUMENT...]");

  CLI::App& link = Command(lab, "link", "Slow, delay, cut or restore a link, and tell no scheduler",
                           [&] { return RunLabLink(lab_, lab_link_); });
  link.add_option("A", lab_link_.a, "The node at one end")->required();
  link.add_option("B", lab_link_.b, "The node at the other")->required();
  Flag(link, "rate", lab_link_.rate, "RATE", "The new rate of each direction");
  Flag(link, "delay", lab_link_.delay, "TIME", "The delay of each direction, such as 25ms");
  Flag(link, "down", lab_link_.down, "", "Cut the link, and route around it");
  Flag(link, "up", lab_link_.up, "", "Restore the link");

  CLI::App& traffic =
      Command(lab, "traffic", "Send other people's traffic from one node to another",
              [&] { return RunLabTraffic(lab_, lab_traffic_); });
  traffic.add_option("FROM", lab_traffic_.from, "A host or a switch")->required();
  traffic.add_option("TO", lab_traffic_.to, "Another")->required();
  Flag(traffic, "rate", lab_traffic_.rate, "RATE", "The line rate of its datagrams")->required();
  Flag(traffic, "seconds", lab_traffic_.seconds, "SECONDS", "With 0 or none, until it is stopped");

  CLI::App& counters = Command(lab, "counters", "Print the bytes that each link has carried",
                               [&] { return RunLabCounters(lab_, json_); });
  Flag(counters, "json", json_, "", "Print JSON");

  for (CLI::App* command : {&exec, &link, &traffic, &counters}) {
    Flag(*command, "lab", lab_, "PID", "From outside a lab: the process id of `banyan lab`");
  }
}

}  // namespace banyan::cli
