// The tests of Fabric share these.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lab/planning/workloads.h"
#include "planning/topology/hostlist.h"
#include "scheduler/fabric/fabric.h"

namespace banyan::scheduler {

inline constexpr absl::Duration kLease = absl::Seconds(5);
inline constexpr absl::Time kStart = absl::FromUnixSeconds(1000);
inline constexpr JobId kA{1};
inline constexpr JobId kB{2};
inline constexpr JobId kC{3};

// Every expected relay is registered with it.
inline std::unique_ptr<Fabric> StartFabric(const planning::SpineLeaf& shape) {
  const planning::Topology topology = lab::SpineLeafTopology(shape);
  auto fabric = std::make_unique<Fabric>(topology, kLease, 1);
  for (const std::string& relay : topology.RelayNames()) fabric->AddRelay(relay, std::nullopt);
  return fabric;
}

inline JobShape Shape(std::string_view shards, std::string_view workers) {
  return {.name = "job",
          .worker_nodes = *planning::ExpandHostlist(workers),
          .shard_nodes = *planning::ExpandHostlist(shards)};
}

// Asks for a round, and returns what the job is told at once.
inline Admission Ask(Fabric& fabric, JobId job, RoundRequest request = {},
                     absl::Time now = kStart) {
  fabric.Request(job, request, now);
  for (const Admission& admission : fabric.Poll(now)) {
    if (admission.job == job) return admission;
  }
  return {};
}

inline double GrantedGbps(const Fabric& fabric, JobId job) {
  return fabric.Granted(job).value_or(Rate()) / Rate::Gbps(1);
}

}  // namespace banyan::scheduler
