// CommandLine parses the flags and runs the command. Only this folder uses CLI11.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <span>
#include <string>

#include "cli/checkpoints.h"
#include "cli/daemons.h"
#include "cli/doctor/doctor.h"
#include "cli/fabric/commands.h"
#include "cli/lab.h"
#include "cli/operator.h"
#include "cli/partition/command.h"
#include "cli/run.h"
#include "cli/server_settings.h"
#include "cli/sync.h"
#include "cli/workloads/bench.h"
#include "cli/workloads/train.h"
#include "worker/settings.h"

namespace banyan::cli {

class CommandLine {
 public:
  CommandLine();

  int Main(int argc, char** argv);

 private:
  CLI::App& Command(CLI::App& parent, const std::string& name, const std::string& help,
                    std::function<absl::Status()> action);
  CLI::App& Group(const std::string& name, const std::string& help);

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
    return option->envname(net::VariableFor(name));
  }

  // These flags only set their variables, so that the library reads and checks them in one way
  // whether it runs here, in a child of `banyan run`, or in a user's program.
  static void AddSettings(CLI::App& command,
                          const std::function<bool(const worker::Setting&)>& wanted,
                          std::span<const worker::Setting> all = worker::kSettings);
  static bool Every(const worker::Setting& /*setting*/) { return true; }
  static bool IsForTls(const worker::Setting& setting) { return setting.name.starts_with("tls-"); }

  // The next methods add the commands that start processes.
  static void AddJobFlags(CLI::App& command, RunFlags& flags);
  static void AddMonitorFlags(CLI::App& daemon, MonitorFlags& flags, const std::string& served);
  void AddRun();
  void AddDaemons();
  void AddWorkers();
  void AddLab();

  // The next methods add the commands that ask a scheduler, or work on files.
  void AddOperatorFlags(CLI::App& command);
  void AddOperatorCommands();
  void AddCheckpoint();
  void AddPlan();
  void AddPartition();
  void AddTopology();

  CLI::App app_;
  std::string name_;
  std::function<absl::Status()> action_;

  std::vector<std::string> command_;  // The user's command is what follows "--".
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
  PartitionOptions partition_;
  TopologyCheckOptions check_;
  TopologyImportOptions import_;
  SpineLeafOptions spine_leaf_;
  LabRunFlags lab_run_;
  std::optional<pid_t> lab_;
  std::string lab_node_;
  LabLinkFlags lab_link_;
  LabTrafficFlags lab_traffic_;
};

}  // namespace banyan::cli
