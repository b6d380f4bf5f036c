// Predicts how long a trillion parameters take from 256 GPUs to 8 replicas, as a Markdown table.
// The scheduler's own code divides the model among audiences, plans their legs and grants their
// rates.
#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "lab/planning/workloads.h"
#include "model/region.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/feed/audiences.h"

namespace banyan::lab {
namespace {

// A trainer's rank has some rows of every tensor, and a replica's rank some columns.
constexpr uint32_t kTensors = 15'000;
constexpr uint64_t kRows = 8192;
constexpr uint64_t kRowBytes = 2 * kRows;
constexpr int kTrainers = 256;
constexpr int kReplicas = 8;
constexpr int kRanksInReplica = 32;
constexpr int kGpusOnLeaf = 32;

std::string Gpu(int number) { return absl::StrFormat("gpu%03d", number); }

std::vector<scheduler::Audience> AudiencesOf(int ranks) {
  std::vector<scheduler::Lack> lacks;
  for (uint64_t rank = 0; std::cmp_less(rank, ranks); ++rank) {
    std::string regions;
    for (uint32_t tensor = 0; tensor < kTensors; ++tensor)
      model::AppendRegion(tensor,
                          {{0, kRows}, {kRowBytes * rank / ranks, kRowBytes * (rank + 1) / ranks}},
                          regions);
    lacks.push_back({rank, net::Document(std::move(regions))});
  }
  return scheduler::AudienceFinder().Find(std::move(lacks)).value();
}

// With one selection, every GPU of every replica takes the whole model.
void PrintRow(std::string_view what, int selections) {
  scheduler::Fabric fabric(
      SpineLeafTopology({.spines = 8,
                         .leaves = (kTrainers + kReplicas * kRanksInReplica) / kGpusOnLeaf,
                         .hosts_per_leaf = kGpusOnLeaf,
                         .spare_hosts = 0,
                         .host_rate = Rate::Gbps(400),
                         .spine_rate = Rate::Gbps(1600),
                         .spine_relays = false,
                         .leaf_relays = false}),
      absl::Hours(1), 1);
  const absl::Time began = absl::Now();
  const std::vector<scheduler::Audience> audiences = AudiencesOf(selections);
  for (uint64_t leg = 0; leg < audiences.size(); ++leg) {
    scheduler::JobShape shape{.upward = false, .model_bytes = audiences[leg].bytes};
    for (int rank = 0; rank < kTrainers; ++rank) shape.shard_nodes.push_back(Gpu(rank));
    shape.shares.assign(kTrainers, 1.0 / kTrainers);
    for (int gpu = 0; gpu < kReplicas * kRanksInReplica; ++gpu) {
      if (std::ranges::count(audiences[leg].selections, gpu % selections) > 0)
        shape.worker_nodes.push_back(Gpu(kTrainers + gpu));
    }
    CHECK_OK(fabric.AddJob(JobId{leg}, std::move(shape)));
  }
  for (uint64_t leg = 0; leg < audiences.size(); ++leg)
    fabric.Request(JobId{leg}, {.upward = false, .averages = false}, absl::UnixEpoch());
  fabric.Poll(absl::UnixEpoch());
  const absl::Duration planning = absl::Now() - began;
  absl::Duration time;
  for (uint64_t leg = 0; leg < audiences.size(); ++leg) {
    const Rate rate = fabric.Granted(JobId{leg}).value_or(Rate());
    CHECK(rate > Rate());
    time = std::max(time, rate.TimeFor(static_cast<double>(audiences[leg].bytes)));
  }
  std::cout << absl::StrFormat("| %s | %.0f GB | %.1f s | %.1f s |\n", what,
                               static_cast<double>(audiences.front().bytes) / 1e9,
                               absl::ToDoubleSeconds(time), absl::ToDoubleSeconds(planning))
            << std::flush;
}

}  // namespace
}  // namespace banyan::lab

int main() {  // NOLINT(bugprone-exception-escape)
  std::cout << "| A replica's GPU takes | Bytes | On the links, predicted | Planning, measured |\n"
               "|---|---|---|---|\n";
  banyan::lab::PrintRow("Its slice", banyan::lab::kRanksInReplica);
  banyan::lab::PrintRow("Everything", 1);
}
