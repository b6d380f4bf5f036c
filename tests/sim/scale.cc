// Prints, as JSON, the simulated time of one training round of 1,024 workers: 32 racks under two
// spines, with relays, links of 200 Mbit/s and a model of 16 MiB.
#include <iostream>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "planning/topology/spine_leaf.h"
#include "planning/topology/topology_file.h"
#include "tests/sim/cluster.h"

namespace banyan::sim {
namespace {

constexpr Rank kWorkers = 1024;
constexpr int64_t kElements = 4 * kMiB;
constexpr Rate kRate = Rate::Mbps(200);

void Run() {
  // The workers share their buffers, or they would need 32 GiB.
  std::vector<float> gradient(kElements, 1);
  std::vector<float> parameters(kElements);
  const std::string file =
      planning::SpineLeafFile(
          {.leaves = 32, .hosts_per_leaf = 32, .host_rate = kRate, .spine_rate = kRate})
          .value();
  const planning::Topology topology = planning::ParseTopology(file, "simulated.yaml").value();
  Cluster cluster(1, file);
  for (const std::string& node : topology.RelayNames()) cluster.AddRelay(node);
  cluster.AddShard("ps0");

  Rank completed = 0;
  const auto count = [&](const absl::Status& status) { completed += status.ok() ? 1 : 0; };
  const auto await_all = [&] {
    CHECK(cluster.timeline.RunUntil([&] { return completed == kWorkers; }, absl::Seconds(30)));
    completed = 0;
  };
  std::vector<Process*> workers;
  for (const std::string& node : topology.HostNames()) {
    if (node == "ps0") continue;
    const WorkerSetup setup{.node = node,
                            .rank = static_cast<Rank>(workers.size()),
                            .options = OptionsFor(kWorkers, 1)};
    workers.push_back(&cluster.AddWorker(setup, count));
  }
  await_all();
  const model::Model model{{{.name = "w", .shape = {kElements}}}, {{.learning_rate = 1}}};
  for (Process* process : workers) process->Run([&] { process->worker().Declare({model}, count); });
  await_all();

  const absl::Time start = cluster.timeline.now();
  for (Process* process : workers) {
    process->Run([&] {
      process->worker().Add(
          {worker::CallKind::kPull, 0, parameters.data(), [](const absl::Status&) {}});
      process->worker().Add(
          {worker::CallKind::kPush, 0, gradient.data(), [](const absl::Status&) {}});
      process->worker().EndRound(count);
    });
  }
  await_all();
  for (const float value : parameters) CHECK_LT(std::abs(value + 1), 1e-5);
  std::cout << absl::StrFormat(R"({"workers": %d, "round_s": %.4f, "t0_s": %.4f})", kWorkers,
                               absl::ToDoubleSeconds(cluster.timeline.now() - start),
                               kElements * sizeof(float) / kRate.bytes_per_second())
            << "\n";
}

}  // namespace
}  // namespace banyan::sim

int main() { banyan::sim::Run(); }  // NOLINT(bugprone-exception-escape)
