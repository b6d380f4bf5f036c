// The command line: flags in, an exit status out. This is the only file that includes CLI11.
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <span>
#include <string>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "cli/checkpoints.h"
#include "cli/daemons.h"
#include "cli/doctor/doctor.h"
#include "cli/fabric/commands.h"
#include "cli/lab.h"
#include "cli/operator.h"
#include "cli/run.h"
#include "cli/server_settings.h"
#include "cli/signals.h"
#include "cli/sync.h"
#include "worker/settings.h"
#include "worker/workloads/bench.h"
#include "worker/workloads/train.h"

namespace banyan {
namespace {

constexpr const char* kVersion = "0.1.0";

bool TakesCommand(const std::vector<std::string_view>& words) {
  if (words.empty()) return false;
  return words[0] == "run" || (words[0] == "lab" && words.size() > 1 && words[1] != "link");
}

bool Every(const Setting& /*setting*/) { return true; }
bool IsForTls(const Setting& setting) { return setting.name.starts_with("tls-"); }
bool IsForFeeds(const Setting& setting) {
  constexpr std::array<std::string_view, 6> kAlso = {"job",         "routing",  "transport",
                                                     "connections", "min-rate", "weight"};
  return setting.scope == Setting::Scope::kMember || std::ranges::count(kAlso, setting.name) > 0;
}

constexpr auto kRunSettings = std::to_array<Setting>({
    {"http", "HOST:PORT", Setting::Scope::kMember,
     "Serve the scheduler's status page and /metrics"},
});

class CommandLine {
 public:
  CommandLine() : app_("Banyan: a parameter server that knows the network.", "banyan") {
    app_.set_version_flag("--version", kVersion);
    app_.require_subcommand(1);
    app_.footer(
        "A flag --some-name is also the variable BANYAN_SOME_NAME. BANYAN_TOKEN holds the\n"
        "cluster's shared secret. Exit status: 0 success, 2 bad usage or input, 1 other failures.");
    AddRun();
    AddDaemons();
    AddWorkers();
    AddOperatorCommands();
    AddCheckpoint();
    AddPlan();
    AddTopology();
    AddLab();
  }

  int Main(int argc, char** argv) {
    // CLI11 would take an argument such as "[1,2]" apart, so it never sees the user's command.
    if (TakesCommand({argv + 1, argv + argc})) {
      char** dashes = std::find(argv, argv + argc, std::string_view("--"));
      if (dashes != argv + argc) command_.assign(dashes + 1, argv + argc);
      argc = static_cast<int>(dashes - argv);
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      std::cerr << (argc == 1 ? app_.help()
                              : "banyan: " + Printable(error.what()) + "\nSee --help.\n");
      return 2;
    }
    const Settings settings;
    const std::string detail = settings.Text(name_ == "worker" ? "rank" : "node");
    const bool member = name_ == "worker" || name_ == "relay" || name_ == "server";
    const std::string name =
        absl::StrCat("banyan ", name_, member && !detail.empty() ? " " + detail : "");
    SetLogName(name);
    absl::Status status = action_();
    if (status.ok() && (!std::cout.flush() || std::ferror(stdout) != 0)) {
      status = absl::DataLossError("cannot write to standard output");
    }
    if (status.ok()) return 0;
    std::cerr << Printable(absl::StrCat(name, ": ", status.message())) + "\n";
    return absl::IsInvalidArgument(status) ? 2 : 1;
  }

 private:
  CLI::App& Command(CLI::App& parent, const std::string& name, const std::string& help,
                    std::function<absl::Status()> action) {
    CLI::App* command = parent.add_subcommand(name, help);
    command->callback(
        [this, top = &parent == &app_ ? name : parent.get_name(), action = std::move(action)] {
          name_ = top;
          action_ = action;
        });
    return *command;
  }

  CLI::App& Group(const std::string& name, const std::string& help) {
    return *app_.add_subcommand(name, help)->require_subcommand(1);
  }

  template <typename T>
  static CLI::Option* Flag(CLI::App& command, const std::string& name, T& value,
                           const std::string& value_name, const std::string& help,
                           const std::string& short_name = "") {
    const std::string names = (short_name.empty() ? "" : short_name + ",") + "--" + name;
    CLI::Option* option = nullptr;
    if constexpr (std::is_same_v<T, bool>) {
      option = command.add_flag(names, value, help);
    } else {
      option = command.add_option(names, value, help)->type_name(value_name);
      if (value != T()) option->capture_default_str();
    }
    return option->envname(VariableFor(name));
  }

  // These flags only set their variables, so that the library reads and checks them in one way
  // whether it runs here, in a child of `banyan run`, or in a user's program.
  static void AddSettings(CLI::App& command, const std::function<bool(const Setting&)>& wanted,
                          std::span<const Setting> all = kSettings) {
    for (const Setting& setting : all) {
      if (!wanted(setting)) continue;
      const std::string flag = absl::StrCat("--", setting.name);
      const auto set = [variable = VariableFor(setting.name)](const std::string& value) {
        setenv(variable.c_str(), value.c_str(), 1);
      };
      if (setting.value_name.empty()) {
        command.add_flag_function(
            flag, [set](int64_t count) { set(count > 0 ? "1" : "0"); }, std::string(setting.help));
      } else {
        command.add_option_function<std::string>(flag, set, std::string(setting.help))
            ->type_name(std::string(setting.value_name));
      }
    }
  }

  static void AddJobFlags(CLI::App& command, RunFlags& flags) {
    Flag(command, "workers", flags.workers, "N", "How many copies of COMMAND to start", "-n")
        ->required();
    Flag(command, "shards", flags.shards, "S", "How many shards to start");
    Flag(command, "summary", flags.summary, "",
         "At the end, print the shards' traffic beside unicast's");
    AddSettings(command, [](const Setting& setting) {
      return setting.scope == Setting::Scope::kJob || setting.name == "job" ||
             setting.name == "timeout" || setting.name == "io-threads" || setting.name == "trace" ||
             setting.name.starts_with("rdma-") || IsForTls(setting);
    });
    AddSettings(command, Every, kServerSettings);
  }

  void AddRun() {
    CLI::App& run = Command(app_, "run", "Run a whole job on this machine",
                            [&] { return RunJob(run_, command_); });
    AddJobFlags(run, run_);
    Flag(run, "topology", run_.topology, "FILE",
         "Start this file's relays, and name workers after its first hosts and shards after its "
         "last");
    AddSettings(run, Every, kRunSettings);
    run.usage("banyan run [OPTIONS] -- COMMAND [ARGUMENT...]");
  }

  static void AddMonitorFlags(CLI::App& daemon, MonitorFlags& flags, const std::string& served) {
    Flag(daemon, "http", flags.http, "HOST:PORT", "Serve " + served + ". See `banyan viewer-key`");
    Flag(daemon, "health", flags.health, "HOST:PORT",
         "Answer gRPC health checks, for the services '' and 'ready'");
  }

  void AddDaemons() {
    CLI::App& scheduler =
        Command(app_, "scheduler", "Plan trees and reserve bandwidth for all jobs",
                [&] { return RunScheduler(scheduler_); });
    Flag(scheduler, "topology", scheduler_.topology, "FILE",
         "The network. Without it, all hosts hang off one switch and nothing is paced");
    Flag(scheduler, "listen", scheduler_.network.listen, "HOST:PORT",
         "Default: 127.0.0.1:7400. Port 0 takes a free one");
    Flag(scheduler, "interface", scheduler_.network.interface, "NAME|CIDR",
         "Listen on this network");
    Flag(scheduler, "advertise", scheduler_.network.advertise, "HOST[:PORT]",
         "The address that members dial, where it differs from the one listened on");
    Flag(scheduler, "insecure", scheduler_.network.insecure, "",
         "Listen beyond loopback without BANYAN_TOKEN");
    AddSettings(scheduler, IsForTls);
    Flag(scheduler, "address-file", scheduler_.address_file, "FILE",
         "Once listening, write the address for --scheduler here");
    Flag(scheduler, "peer-timeout", scheduler_.peer_timeout_seconds, "SECONDS",
         "Take a member for dead after this long a silence");
    Flag(scheduler, "no-pacing", scheduler_.no_pacing, "",
         "Plan and reserve, but do not hold jobs to their rates");
    AddMonitorFlags(scheduler, scheduler_.monitor, "the status page, and /metrics for all members");
    Flag(scheduler, "quiet", scheduler_.quiet, "", "Log only errors");

    const auto for_members = [](const Setting& setting) {
      return setting.scope == Setting::Scope::kMember;
    };
    CLI::App& relay = Command(app_, "relay", "Copy and sum chunks on a switch or a spare host",
                              [&] { return RunRelay(relay_); });
    AddSettings(relay, for_members);
    Flag(relay, "memory", relay_.memory, "SIZE", "The most buffer to promise to streams");
    Flag(relay, "max-rate", relay_.max_rate, "RATE",
         "The throughput that the planner may count on");
    AddMonitorFlags(relay, relay_.monitor, "/metrics");
    Flag(relay, "quiet", relay_.quiet, "", "Log only errors");

    CLI::App& server = Command(app_, "server", "Be one shard of a job, and exit when the job ends",
                               [&] { return RunServer(server_); });
    server.alias("ps");
    AddSettings(server, [&](const Setting& setting) {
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

  void AddWorkers() {
    CLI::App& worker = Group("worker", "Be one rank of a built-in workload: bench, train or sync");
    CLI::App& bench =
        Command(worker, "bench", "Time rounds on fresh data, and check every element",
                [&] { return RunBench(bench_, SignalWatcher(std::vector{SIGTERM}).stop()); });
    Flag(bench, "op", bench_.op, "OP", "pull, allreduce, step, or rows of a table");
    Flag(bench, "size", bench_.size, "SIZE", "Of all the round's tensors together");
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

    CLI::App& sync = Command(worker, "sync", "Send a safetensors file to many hosts, in versions",
                             [&] { return RunSync(sync_); });
    Flag(sync, "publish", sync_.publish, "FILE",
         "Make this the feed's next version, and exit once all subscribers have it");
    Flag(sync, "watch", sync_.watch, "",
         "Stay, and publish FILE again whenever it changes. Only the changes are sent");
    Flag(sync, "subscribe", sync_.subscribe, "DIR",
         "Keep the newest version at DIR/model.safetensors, until stopped");
    Flag(sync, "json", sync_.json, "", "Print a line of JSON for each version");
    AddSettings(sync, IsForFeeds);
  }

  void AddOperatorFlags(CLI::App& command) {
    Flag(command, "scheduler", operator_.scheduler, "HOST:PORT", "The scheduler");
    Flag(command, "timeout", operator_.timeout_seconds, "SECONDS", "How long to try to reach it");
    AddSettings(command, IsForTls);
  }

  void AddOperatorCommands() {
    CLI::App& status = Command(app_, "status", "Show relays, jobs, feeds, trees and booked links",
                               [&] { return RunStatus(operator_, json_); });
    AddOperatorFlags(status);
    Flag(status, "json", json_, "", "Print JSON");

    CLI::App& reshard =
        Command(app_, "reshard", "Move a running job's state to more or fewer shards",
                [&] { return RunReshard(operator_, reshard_); });
    Flag(reshard, "job", reshard_.job, "NAME", "The job");
    Flag(reshard, "to", reshard_.shards, "SHARDS", "How many. Start the further servers first");
    Flag(reshard, "drain", reshard_.drain, "NODE", "Move off this node, whose servers then exit");
    AddOperatorFlags(reshard);

    Command(app_, "viewer-key", "Print the password of the status page and of /metrics",
            RunViewerKey);

    CLI::App& doctor = Command(app_, "doctor", "Check this host, and say how to mend what is wrong",
                               [&] { return RunDoctor(json_); });
    AddSettings(doctor, [](const Setting& setting) {
      const std::string_view name = setting.name;
      return name == "transport" || (setting.scope == Setting::Scope::kMember && name != "node" &&
                                     name != "timeout" && name != "io-threads");
    });
    Flag(doctor, "json", json_, "", "Print JSON");

    CLI::App& link = Group("link", "Tell the scheduler about a link: down, drain or up");
    for (const auto& [verb, state, help] : std::initializer_list<std::array<const char*, 3>>{
             {"down", "down", "The link has failed, and routing avoids it"},
             {"drain", "drained", "The link works, but jobs should move off it"},
             {"up", "up", "The link may be used again"}}) {
      CLI::App& command = Command(link, verb, help, [this, state] {
        return RunSetLink(operator_, link_ends_[0], link_ends_[1], state);
      });
      command.add_option("A", link_ends_[0], "The node at one end")->required();
      command.add_option("B", link_ends_[1], "The node at the other")->required();
      AddOperatorFlags(command);
    }
  }

  void AddCheckpoint() {
    CLI::App& group = Group("checkpoint", "Work with checkpoints: check or export");
    CLI::App& check = Command(group, "check", "Read every byte, and name what is damaged",
                              [&] { return RunCheckpointCheck(checkpoint_); });
    CLI::App& write = Command(group, "export", "Write the model as one safetensors file",
                              [&] { return RunCheckpointExport(checkpoint_, model_file_); });
    for (CLI::App* command : {&check, &write}) {
      command->add_option("DIR", checkpoint_, "A job's --checkpoint-dir, or one checkpoint in it")
          ->required();
    }
    write.add_option("FILE", model_file_, "The file to write")->required();
  }

  void AddPlan() {
    CLI::App& plan = Command(app_, "plan", "Plan trees offline, with the scheduler's own planner",
                             [&] { return RunPlan(plan_, std::cout); });
    Flag(plan, "topology", plan_.topology, "FILE", "The network")->required();
    Flag(plan, "requests", plan_.requests, "FILE",
         "JSON requests, served in order; all stay reserved");
    Flag(plan, "source", plan_.source, "HOSTLIST",
         "For one request: the host that sends, or several shards");
    Flag(plan, "to", plan_.to, "HOSTLIST", "For one request: the receivers");
    Flag(plan, "rate", plan_.rate, "RATE",
         "For one request: what to reserve. Default: all there is");
    Flag(plan, "size", plan_.size, "SIZE",
         "For one request: the payload. A small one gets shallower trees");
    Flag(plan, "upward", plan_.upward, "",
         "For one request: a training round, which sends up as well as down");
    Flag(plan, "routing", plan_.routing, "NAME", "path-aware, random or unicast");
    Flag(plan, "seed", plan_.seed, "N", "For --routing random");
    Flag(plan, "svg", plan_.svg, "FILE", "Also draw the trees and the link loads");
    Flag(plan, "json", plan_.json, "", "Print JSON");
  }

  void AddTopology() {
    CLI::App& topology =
        Group("topology", "Work with topology files: import, check, spine-leaf or reload");
    CLI::App& check = Command(topology, "check", "Check a file and describe it",
                              [&] { return RunTopologyCheck(check_, std::cout); });
    check.add_option("FILE", check_.file, "The topology file")->required();
    Flag(check, "json", check_.json, "", "Print JSON, with hostlists expanded");

    CLI::App& convert = Command(
        topology, "import", "Print a file from Slurm's, InfiniBand's, Cumulus's or Kubernetes's",
        [&] { return RunTopologyImport(import_, std::cout, std::cerr); });
    convert
        .add_option("FILE", import_.file,
                    "topology.conf, topology.yaml or topology.dot; or the output of scontrol show "
                    "topology, ibnetdiscover or kubectl get nodes -o json. - is standard input")
        ->required();
    Flag(convert, "rate", import_.rate, "RATE", "For links that have none. Default: 100Gbps");
    Flag(convert, "uplink-rate", import_.uplink_rate, "RATE",
         "The same between switches. Default: --rate");
    Flag(convert, "labels", import_.labels, "KEY,...",
         "Kubernetes labels that name switches, from the hosts' own upward. Default: guessed");

    CLI::App& make = Command(topology, "spine-leaf", "Print a file for a spine-leaf network",
                             [&] { return RunTopologySpineLeaf(spine_leaf_, std::cout); });
    Flag(make, "spines", spine_leaf_.spines, "N", "Spine switches");
    Flag(make, "leaves", spine_leaf_.leaves, "N", "Leaf switches");
    Flag(make, "hosts-per-leaf", spine_leaf_.hosts_per_leaf, "N", "GPU hosts on each leaf");
    Flag(make, "spare-hosts", spine_leaf_.spare_hosts, "N",
         "Hosts for shards, dealt to the leaves in turn");
    Flag(make, "host-rate", spine_leaf_.host_rate, "RATE", "Of a host's link");
    Flag(make, "spine-rate", spine_leaf_.spine_rate, "RATE",
         "From a leaf to a spine. Default: --host-rate");
    Flag(make, "relays", spine_leaf_.relays, "WHERE", "all, spines, leaves or none");

    AddOperatorFlags(Command(topology, "reload", "Have the scheduler read its file again",
                             [&] { return RunReload(operator_); }));
  }

  void AddLab() {
    CLI::App& lab =
        Group("lab", "Emulate a network on this machine: run, shell, exec, link or counters");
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
                              [&] { return RunLabShell(lab_run_.job.topology, command_); });
    Flag(shell, "topology", lab_run_.job.topology, "FILE", "The network to emulate")->required();
    shell.usage("banyan lab shell [OPTIONS] [-- COMMAND [ARGUMENT...]]");

    CLI::App& exec = Command(lab, "exec", "Run a command in a node, and exit with its status",
                             [&] { return RunLabExec(lab_, lab_node_, command_); });
    exec.add_option("NODE,--node", lab_node_, "A host or a switch")->required();
    exec.usage("banyan lab exec [OPTIONS] NODE -- COMMAND [ARGUMENT...]");

    CLI::App& link = Command(lab, "link", "Slow, cut or restore a link, and tell no scheduler",
                             [&] { return RunLabLink(lab_, lab_link_); });
    link.add_option("A", lab_link_.a, "The node at one end")->required();
    link.add_option("B", lab_link_.b, "The node at the other")->required();
    Flag(link, "rate", lab_link_.rate, "RATE", "The new rate of each direction");
    Flag(link, "down", lab_link_.down, "", "Cut the link, and route around it");
    Flag(link, "up", lab_link_.up, "", "Restore the link");

    CLI::App& counters = Command(lab, "counters", "Print the bytes that each link has carried",
                                 [&] { return RunLabCounters(lab_, json_); });
    Flag(counters, "json", json_, "", "Print JSON");

    for (CLI::App* command : {&exec, &link, &counters}) {
      Flag(*command, "lab", lab_, "PID", "From outside a lab: the process id of `banyan lab`");
    }
  }

  CLI::App app_;
  std::string name_;
  std::function<absl::Status()> action_;

  std::vector<std::string> command_;  // What follows "--".
  RunFlags run_;
  SchedulerFlags scheduler_;
  RelayFlags relay_;
  ServerFlags server_;
  BenchOptions bench_;
  TrainOptions train_;
  SyncFlags sync_;
  OperatorFlags operator_;
  ReshardFlags reshard_;
  bool json_ = false;
  std::array<std::string, 2> link_ends_;
  std::string checkpoint_;
  std::string model_file_;
  PlanOptions plan_;
  TopologyCheckOptions check_;
  TopologyImportOptions import_;
  SpineLeafOptions spine_leaf_;
  LabRunFlags lab_run_;
  std::optional<pid_t> lab_;
  std::string lab_node_;
  LabLinkFlags lab_link_;
};

// A scheduler, or a shard under unicast, has a connection for every worker.
void AllowAllDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace
}  // namespace banyan

int main(int argc, char** argv) {
  absl::InitializeLog();
  // Banyan reports gRPC's failures in its own words.
  if (std::getenv("GRPC_VERBOSITY") == nullptr)
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  banyan::AllowAllDescriptors();
  try {
    return banyan::CommandLine().Main(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "banyan: " << error.what() << "\n";
    return 1;
  }
}
