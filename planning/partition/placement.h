// Placements puts stages on hosts, and a SiteSurvey asks the planner what the network gives them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/partition/pipeline.h"
#include "planning/planner/network.h"

namespace banyan::partition {

// No stage may hold more than a Banyan job can.
inline constexpr double kDefaultMemoryBytes = 4096.0 * kGiB;

// A RankSlot is room for one rank: a host, or one of its GPUs.
struct RankSlot {
  planning::NodeId host = 0;
  double speed = 1;
  double memory_bytes = kDefaultMemoryBytes;

  auto operator<=>(const RankSlot&) const = default;
};

// A placement is indexed by stage, and then by replica. A replica's micro-batches pass the same
// place in every stage.
using Placement = std::vector<std::vector<RankSlot>>;

// Returns the placements that are worth trying, each once. The first takes the slots in order, a
// stage at a time.
std::vector<Placement> Placements(const planning::Network& network, const Workload& workload,
                                  std::span<const RankSlot> slots);

class SiteSurvey {
 public:
  // The network and the workload must outlive the survey.
  SiteSurvey(const planning::Network& network, const Workload& workload)
      : network_(network), workload_(workload) {}

  // The error names a host that another cannot reach.
  absl::StatusOr<std::vector<Site>> SitesOf(const Placement& placement);

 private:
  struct Round {
    Passage alone;
    planning::Usage usage;
  };

  absl::Status AddHops(const Placement& placement, std::vector<Site>& sites) const;
  absl::Status AddRounds(const Placement& placement, std::vector<Site>& sites);
  absl::StatusOr<const Round*> RoundAmong(const std::vector<RankSlot>& slots);

  const planning::Network& network_;
  const Workload& workload_;
  // The rounds are keyed by the ranks on each host.
  std::map<std::map<planning::NodeId, uint32_t>, Round> rounds_;
};

}  // namespace banyan::partition
