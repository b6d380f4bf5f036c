// Simulates a discovery on a known fabric. Bursts share links by max-min fairness and are then
// given noise, so this tests the inference and not TCP.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "planning/discovery/probes.h"

namespace banyan::lab {

struct ProbedFabric {
  uint32_t pods = 1;
  uint32_t racks_in_pod = 4;
  uint32_t hosts_in_rack = 2;
  uint32_t spines_in_pod = 2;
  Rate host_rate = Rate::Gbps(25);
  // These say how many times more can come from below a rack, or a pod, than its uplinks carry.
  double rack_oversubscription = 2;
  double pod_oversubscription = 2;
  bool bridged = false;          // All hosts are 0 routers apart.
  uint32_t stray_hosts = 0;      // So many further racks of the last pod have one host each.
  bool names_by_rack = true;     // Otherwise the names are dealt to the racks at random.
  double noise = 0.05;           // Each burst's rate is off by up to this part,
  double hiccups = 0.02;         // and this part of the bursts lose up to half of it as well.
  bool traces_blocked = false;   // No trace is answered.
  bool bursts_blocked = false;   // No burst arrives.
  bool processors_busy = false;  // Every burst reports it.

  uint32_t hosts() const { return pods * racks_in_pod * hosts_in_rack + stray_hosts; }
};

struct ProbedResult {
  absl::StatusOr<planning::Findings> findings;
  bool racks_exact = false;
  // A broadcast from one host to all others is planned on what was found, and then on one switch as
  // without probes. These are its rates on the true fabric, as parts of the cut bound.
  double planned_part = 0;
  double blind_part = 0;
  uint64_t traces = 0;
  uint64_t bursts = 0;
  double burst_bytes = 0;
  absl::Duration time;
};

ProbedResult SimulateDiscovery(const ProbedFabric& fabric, uint64_t seed);

}  // namespace banyan::lab
