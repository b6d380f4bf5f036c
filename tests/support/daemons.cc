#include "tests/support/daemons.h"

#include <algorithm>
#include <csignal>
#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"

namespace banyan::testing {

std::string SpineLeafFile() {
  return WriteScratchFile("topology.yaml", R"(
switches: ["spine[0-1]", "leaf[0-3]"]
hosts: ["w[0-7]", "ps[0-2]"]
relays: ["spine[0-1]", "leaf[0-3]"]
links:
  - {between: ["leaf[0-3]", "spine[0-1]"], rate: 100Gbps}
  - {between: ["w[0-1],ps0", leaf0], rate: 100Gbps}
  - {between: ["w[2-3],ps1", leaf1], rate: 100Gbps}
  - {between: ["w[4-5],ps2", leaf2], rate: 100Gbps}
  - {between: ["w[6-7]", leaf3], rate: 100Gbps}
)");
}

Arguments AllSwitches() { return {"spine0", "spine1", "leaf0", "leaf1", "leaf2", "leaf3"}; }

bool GoesOn(const Process& worker, int rounds) {
  const auto lines = [&] { return std::ranges::count(worker.out(), '\n'); };
  const int64_t wanted = lines() + rounds;
  Eventually([&] { return lines() >= wanted || !IsRunning(worker.pid()); });
  const bool good =
      lines() >= wanted && worker.out().find(R"("verified": false)") == std::string::npos;
  if (!good) std::cerr << "The worker said: " << worker.err() << '\n';
  return good;
}

std::vector<nlohmann::json> RoundsOf(const Process& worker) {
  std::vector<nlohmann::json> rounds;
  std::istringstream lines(worker.out());
  for (std::string line; std::getline(lines, line) && !lines.eof();)
    rounds.push_back(nlohmann::json::parse(line));
  return rounds;
}

Daemons::Daemons(const Arguments& scheduler_flags, Variables variables)
    : scheduler_flags_(scheduler_flags), variables_(std::move(variables)) {
  const std::string file = ScratchPath("address");
  scheduler_ = &Start(Arguments{"scheduler", "--listen=127.0.0.1:0", "--address-file", file} +
                      scheduler_flags);
  CHECK(Eventually([&] { return (address_ = ReadFile(file)).ends_with('\n'); }))
      << scheduler().err();
  address_.pop_back();
  variables_["BANYAN_SCHEDULER"] = address_;
}

Daemons::~Daemons() {
  if (std::uncaught_exceptions() == 0) return;
  for (const Process& process : processes_) std::cerr << process.err();
}

void Daemons::RestartScheduler() {
  scheduler_->Signal(SIGKILL);
  scheduler_->Wait();
  scheduler_ = &Start(Arguments{"scheduler", "--listen", address_} + scheduler_flags_);
}

Process& Daemons::Start(const Arguments& arguments, const Variables& variables) {
  Variables all = variables;
  all.insert(variables_.begin(), variables_.end());
  return processes_.emplace_back(Banyan(arguments), all);
}

void Daemons::StartRelays(const Arguments& nodes) {
  const size_t wanted = Status()["relays"].size() + nodes.size();
  for (const std::string& node : nodes) Start({"relay", "--node", node});
  CHECK(Eventually([&] { return Status()["relays"].size() == wanted; }));
}

Process& Daemons::StartShard(const std::string& node, const Arguments& flags) {
  return Start(Arguments{"server", "--node", node} + flags);
}

Process& Daemons::StartBench(int rank, int workers, const Arguments& flags) {
  return Start(Arguments{"worker", "bench", "--json"} + flags,
               {{"BANYAN_RANK", absl::StrCat(rank)},
                {"BANYAN_WORKERS", absl::StrCat(workers)},
                {"BANYAN_NODE", absl::StrCat("w", rank)},
                {"BANYAN_SIZE", "64KiB"}});
}

nlohmann::json Daemons::Status() {
  Process status(Banyan({"status", "--json", "--timeout=30"}), variables_);
  CHECK_EQ(status.Wait(), 0) << status.err();
  return nlohmann::json::parse(status.out());
}

bool Daemons::AwaitStandby() {
  return Eventually([&] {
    nlohmann::json job = Status()["jobs"][0];
    return job["standbys"].size() == 1 && job["state"] == "running";
  });
}

bool Daemons::HoldsNothing() {
  const nlohmann::json status = Status();
  return status.at("jobs").empty() && status.at("links").empty() &&
         std::ranges::all_of(status.at("relays"), [](const nlohmann::json& relay) {
           return relay.at("streams") == 0 && relay.at("connections") == 0 &&
                  relay.at("buffer_bytes") == 0;
         });
}

}  // namespace banyan::testing
