// This file has the flags of the commands that ask a scheduler, or work on files.
#include <iostream>

#include "cli/flags/command_line.h"

namespace banyan::cli {

void CommandLine::AddOperatorFlags(CLI::App& command) {
  Flag(command, "scheduler", operator_.scheduler, "HOST:PORT", "The scheduler");
  Flag(command, "timeout", operator_.timeout_seconds, "SECONDS", "How long to try to reach it");
  AddSettings(command, IsForTls);
}

void CommandLine::AddOperatorCommands() {
  CLI::App& status = Command(app_, "status", "Show relays, jobs, feeds, trees and booked links",
                             [&] { return RunStatus(operator_, json_); });
  AddOperatorFlags(status);
  Flag(status, "json", json_, "", "Print JSON");

  CLI::App& reshard = Command(app_, "reshard", "Move a running job's state to more or fewer shards",
                              [&] { return RunReshard(operator_, reshard_); });
  Flag(reshard, "job", reshard_.job, "NAME", "The job");
  Flag(reshard, "to", reshard_.shards, "SHARDS", "How many. Start the further servers first");
  Flag(reshard, "drain", reshard_.drain, "NODE", "Move off this node, whose servers then exit");
  AddOperatorFlags(reshard);

  Command(app_, "viewer-key", "Print the password of the status page and of /metrics",
          RunViewerKey);

  CLI::App& doctor = Command(
      app_, "doctor", "Check this host and its ways to others, and say how to mend what is wrong",
      [&] { return RunDoctor(json_); });
  AddSettings(doctor, [](const worker::Setting& setting) {
    const std::string_view name = setting.name;
    return name == "transport" || (setting.scope == worker::Setting::Scope::kMember &&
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

void CommandLine::AddCheckpoint() {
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

void CommandLine::AddPlan() {
  CLI::App& plan = Command(app_, "plan", "Plan trees offline, with the scheduler's own planner",
                           [&] { return RunPlan(plan_, std::cout); });
  Flag(plan, "topology", plan_.topology, "FILE", "The network")->required();
  Flag(plan, "requests", plan_.requests, "FILE",
       "JSON requests, served in order; all stay reserved");
  Flag(plan, "source", plan_.source, "HOSTLIST",
       "For one request: the host that sends, or several shards");
  Flag(plan, "to", plan_.to, "HOSTLIST", "For one request: the receivers");
  Flag(plan, "rate", plan_.rate, "RATE", "For one request: what to reserve. Default: all there is");
  Flag(plan, "size", plan_.size, "SIZE",
       "For one request: the payload. A small one gets shallower trees");
  Flag(plan, "upward", plan_.upward, "",
       "For one request: a training round, which sends up as well as down");
  Flag(plan, "routing", plan_.routing, "NAME", "path-aware, random or unicast");
  Flag(plan, "seed", plan_.seed, "N", "For --routing random");
  Flag(plan, "svg", plan_.svg, "FILE", "Also draw the trees and the link loads");
  Flag(plan, "json", plan_.json, "", "Print JSON");
}

void CommandLine::AddPartition() {
  CLI::App& command = Command(app_, "partition", "Plan a pipeline's stages and micro-batches",
                              [&] { return RunPartition(partition_, std::cout); });
  Flag(command, "profile", partition_.profile, "FILE",
       "The layers' costs, from banyan.torch.profile_layers")
      ->required();
  Flag(command, "topology", partition_.topology, "FILE", "The network")->required();
  Flag(command, "hosts", partition_.hosts, "HOSTLIST", "The hosts. All of them are used")
      ->required();
  Flag(command, "batch", partition_.batch, "N", "The samples in a step, over all replicas")
      ->required();
  Flag(command, "replicas", partition_.replicas, "R", "Data-parallel copies of each stage");
  Flag(command, "schedule", partition_.schedule, "NAME", "gpipe or 1f1b");
  Flag(command, "ranks-per-host", partition_.ranks_per_host, "N", "Such as one for each GPU");
  Flag(command, "host-memory", partition_.host_memory, "[HOSTLIST=]SIZE",
       "What each rank may use. Repeat it for hosts that differ");
  Flag(command, "host-speed", partition_.host_speed, "[HOSTLIST=]FACTOR",
       "Against the profiled machine: 2 is twice as fast. Repeat it likewise");
  Flag(command, "parameter-copies", partition_.parameter_copies, "N",
       "Memory for each byte of parameters: 4 for Adam, 2 for plain SGD");
  Flag(command, "svg", partition_.svg, "FILE", "Also draw the timeline");
  Flag(command, "json", partition_.json, "", "Print JSON");
}

void CommandLine::AddTopology() {
  CLI::App& topology =
      Group("topology", "Work with topology files: discover, import, check, spine-leaf or reload");
  CLI::App& check = Command(topology, "check", "Check a file and describe it",
                            [&] { return RunTopologyCheck(check_, std::cout); });
  check.add_option("FILE", check_.file, "The topology file")->required();
  Flag(check, "json", check_.json, "", "Print JSON, with hostlists expanded");

  CLI::App& convert = Command(topology, "import",
                              "Turn another tool's description of the network into a topology file",
                              [&] { return RunTopologyImport(import_, std::cout, std::cerr); });
  convert
      .add_option("FILE", import_.file,
                  "topology.conf, topology.yaml, topology.dot, NAME.clab.yml or a hostfile; or the "
                  "output of scontrol show topology, ibnetdiscover, iblinkinfo, kubectl get nodes "
                  "or aws ec2 describe-instance-topology. - is standard input")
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

  AddOperatorFlags(
      Command(topology, "discover",
              "Print what the scheduler has learned of the network, as a topology file",
              [&] { return RunDiscover(operator_); }));
  AddOperatorFlags(Command(topology, "reload", "Have the scheduler read its file again",
                           [&] { return RunReload(operator_); }));
}

}  // namespace banyan::cli
