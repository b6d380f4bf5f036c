// Turns the planner's trees into what travels on the data plane: addresses, windows and signatures.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "net/wire/cluster_key.h"
#include "net/wire/stripes.h"
#include "net/wire/tree_part.h"
#include "proto/control.pb.h"
#include "scheduler/addressing.h"
#include "scheduler/cluster.h"
#include "scheduler/fabric/job_plan.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

struct PlanSettings {
  std::string name;  // The job or the feed has this name.
  uint32_t attempt = 0;
  uint64_t epoch = 0;
  uint64_t era = 0;        // The era is as in DialTarget.
  absl::Duration timeout;  // The members' waits end after this time.
  absl::Duration longest_dial = absl::InfiniteDuration();
  const net::JobOptions& options;
  uint32_t lanes = 1;
  // The windows must hold chunks of this size: those of a round under way, or the widest row.
  uint32_t chunk_bytes = 0;
  bool has_rows = false;                             // The rows travel in the last lane.
  absl::Duration round_trip = net::kUsualRoundTrip;  // The windows must cover it.
  net::Stripes stripes;
  net::IndexSet ranks;  // Only a job with several groups needs its ranks here.
  // Each shard is the same process as the worker of its number, which then has no place in that
  // shard's trees.
  bool workers_are_roots = false;
};

// Returns a label such as "shard 1 on ps0", "relay leaf0" or "worker 3 on gpu07".
std::string Label(const TreeVertex& vertex);

// Returns one message for each shard, with the trees of one group after another. Those of a group
// that has no rank left are empty. `peer_at` finds the process at a vertex.
absl::StatusOr<std::vector<proto::Plan>> SignPlan(
    const net::TransferId& transfer, const JobPlan& plan, const PlanSettings& settings,
    const Cluster& cluster, const std::function<const Peer&(const TreeVertex&)>& peer_at);

// Returns the opening of a stream from a shard to one other process, which is a tree of one hop.
absl::StatusOr<std::string> SignStream(const net::TreeKey& stream, const HopEnd& shard,
                                       const HopEnd& receiver, net::TransportChoice transport,
                                       absl::Duration dial_timeout, const Cluster& cluster);

}  // namespace banyan::scheduler
