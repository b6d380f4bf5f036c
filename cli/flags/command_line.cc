#include "cli/flags/command_line.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "planning/topology/input_file.h"

namespace banyan::cli {
namespace {

constexpr const char* kVersion = "0.1.0";

bool TakesCommand(const std::vector<std::string_view>& words) {
  if (words.empty()) return false;
  return words[0] == "run" || (words[0] == "lab" && words.size() > 1 && words[1] != "link");
}

// CLI11 says only that a command is missing.
std::string Explain(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* group = &app;
  while (!group->get_subcommands().empty()) group = group->get_subcommands().front();
  const std::vector<std::string> words = group->remaining();
  if (group->get_require_subcommand_min() == 0 || words.empty() || words[0].starts_with('-'))
    return error.what();
  std::vector<std::string_view> commands;
  for (const CLI::App* each : group->get_subcommands({})) commands.emplace_back(each->get_name());
  const std::optional<std::string_view> nearest = planning::NearestKey(words[0], commands, 2);
  return absl::StrCat(Quoted(words[0]), " is not a command",
                      nearest ? absl::StrCat("; did you mean ", Quoted(*nearest), "?")
                              : "; there are " + absl::StrJoin(commands, ", "));
}

}  // namespace

CommandLine::CommandLine() : app_("Banyan: a parameter server that knows the network.", "banyan") {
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
  AddPartition();
  AddTopology();
  AddLab();
}

int CommandLine::Main(int argc, char** argv) {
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
                            : "banyan: " + Printable(Explain(app_, error)) + "\nSee --help.\n");
    return 2;
  }
  const worker::Settings settings;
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

CLI::App& CommandLine::Command(CLI::App& parent, const std::string& name, const std::string& help,
                               std::function<absl::Status()> action) {
  CLI::App* command = parent.add_subcommand(name, help);
  command->callback(
      [this, top = &parent == &app_ ? name : parent.get_name(), action = std::move(action)] {
        name_ = top;
        action_ = action;
      });
  return *command;
}

CLI::App& CommandLine::Group(const std::string& name, const std::string& help) {
  return *app_.add_subcommand(name, help)->require_subcommand(1);
}

void CommandLine::AddSettings(CLI::App& command,
                              const std::function<bool(const worker::Setting&)>& wanted,
                              std::span<const worker::Setting> all) {
  std::vector<worker::Setting> by_scope(all.begin(), all.end());
  std::ranges::stable_sort(by_scope, {}, &worker::Setting::scope);
  for (const worker::Setting& setting : by_scope) {
    if (!wanted(setting)) continue;
    const std::string flag = absl::StrCat("--", setting.name);
    const auto set = [variable = net::VariableFor(setting.name)](const std::string& value) {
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

}  // namespace banyan::cli
