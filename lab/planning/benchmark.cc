// Times the planner and the ledger, in CPU time. docs/planning.md has the results.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "lab/planning/workloads.h"
#include "scheduler/fabric/fabric.h"

namespace banyan::lab {
namespace {

struct Scenario {
  const char* name;
  double spine_gbps;  // Hosts have 100.
  bool spine_relays;
  bool leaf_relays;
  int shards;  // The shards run on spare hosts.
};

// With thin links, only all 16 spines together match one host's link.
constexpr std::array<Scenario, 6> kScenarios = {{{"relays", 400, true, true, 1},
                                                 {"relays,thin", 6.25, true, true, 1},
                                                 {"relays,8-shards", 400, true, true, 8},
                                                 {"leaf-relays", 400, false, true, 1},
                                                 {"no-relays", 400, false, false, 1},
                                                 {"no-relays,8-shards", 400, false, false, 8}}};

struct Cluster {
  Cluster(const Scenario& scenario, int64_t leaves, int64_t hosts_per_leaf)
      : topology(SpineLeafTopology({.spines = 16,
                                    .leaves = leaves,
                                    .hosts_per_leaf = hosts_per_leaf,
                                    .spare_hosts = scenario.shards,
                                    .spine_rate = Rate::Gbps(scenario.spine_gbps),
                                    .spine_relays = scenario.spine_relays,
                                    .leaf_relays = scenario.leaf_relays})) {
    for (const std::string& host : topology.HostNames()) {
      (host.starts_with("ps") ? shape.shard_nodes : shape.worker_nodes).push_back(host);
    }
  }

  std::unique_ptr<scheduler::Fabric> Start(int jobs) const {
    auto fabric = std::make_unique<scheduler::Fabric>(topology, absl::Seconds(10), 0);
    for (const std::string& relay : topology.RelayNames()) fabric->AddRelay(relay, std::nullopt);
    for (int job = 0; job < jobs; ++job) CHECK_OK(fabric->AddJob(static_cast<JobId>(job), shape));
    return fabric;
  }

  planning::Topology topology;
  scheduler::JobShape shape{.name = "benchmark", .model_bytes = kGiB};
};

double HeapMiB() {
  const auto heap = mallinfo();
  return (static_cast<double>(heap.uordblks) + heap.hblkhd) / kMiB;
}

double CpuMicroseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e6 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_nsec);
}

// It times the way from a topology in memory to a job's first plan, with no route known yet.
void FirstPlan(benchmark::State& state, const Scenario& scenario) {
  const Cluster cluster(scenario, state.range(0), state.range(1));
  while (state.KeepRunning()) {
    const double before = HeapMiB();
    const std::unique_ptr<scheduler::Fabric> fabric = cluster.Start(1);
    state.counters["held_MiB"] = HeapMiB() - before;
    double trees = 0;
    Rate rate;
    for (const std::vector<scheduler::JobTree>& of_shard : fabric->plan(JobId{}).trees) {
      for (const scheduler::JobTree& tree : of_shard) rate += tree.rate;
      trees += static_cast<double>(of_shard.size());
    }
    state.counters["trees"] = trees;
    state.counters["Gbps"] = rate / Rate::Gbps(1);
  }
}

// A steady job gives up its grant and gets the next, while any other jobs hold theirs.
void Reservation(benchmark::State& state, const Scenario& scenario) {
  const int jobs = static_cast<int>(state.range(0));
  const std::unique_ptr<scheduler::Fabric> fabric = Cluster(scenario, 64, 32).Start(jobs);
  const absl::Time now = absl::UnixEpoch();
  for (int job = 0; job < jobs; ++job) fabric->Request(static_cast<JobId>(job), {}, now);
  fabric->Poll(now);
  std::vector<double> times;
  while (state.KeepRunning()) {
    const auto job = static_cast<JobId>(times.size() % jobs);
    const double start = CpuMicroseconds();
    fabric->Release(job, now);
    fabric->Request(job, {}, now);
    CHECK(fabric->Poll(now).at(0).share.has_value());
    times.push_back(CpuMicroseconds() - start);
  }
  std::ranges::sort(times);
  state.counters["p99_us"] = times[times.size() * 99 / 100];
}

void LoadBalance(benchmark::State& state) {
  constexpr int kSeeds = 200;
  while (state.KeepRunning()) {
    const Balance random = MeasureBalance(Routing::kRandom, kSeeds);
    const Balance planned = MeasureBalance(Routing::kPathAware, kSeeds);
    state.counters["deviation_cut_%"] = 100 * (1 - planned.deviation / random.deviation);
    state.counters["hottest_cut_%"] = 100 * (1 - planned.hottest / random.hottest);
    state.counters["refused"] = planned.refused;
    state.counters["trees"] = planned.trees;
  }
}

}  // namespace
}  // namespace banyan::lab

int main(int argc, char** argv) {
  for (const banyan::lab::Scenario& scenario : banyan::lab::kScenarios) {
    benchmark::RegisterBenchmark(absl::StrCat("FirstPlan/", scenario.name), banyan::lab::FirstPlan,
                                 scenario)
        ->ArgNames({"leaves", "hosts_per_leaf"})
        ->Args({64, 32})
        ->Args({64, 320})
        ->Args({640, 32})
        ->Unit(benchmark::kMillisecond);
  }
  for (const banyan::lab::Scenario& scenario : banyan::lab::kScenarios) {
    benchmark::RegisterBenchmark(absl::StrCat("Reservation/", scenario.name),
                                 banyan::lab::Reservation, scenario)
        ->ArgName("jobs")
        ->Arg(1)
        ->Arg(4)
        ->Iterations(2000)
        ->Unit(benchmark::kMicrosecond);
  }
  benchmark::RegisterBenchmark("LoadBalance", banyan::lab::LoadBalance)->Unit(benchmark::kSecond);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
