// Has members carry out probes, one step at a time, and gathers their answers. Probes go only from
// members to members.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "planning/discovery/probes.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

class Probers {
 public:
  using Done = std::function<void(std::vector<planning::ProbeOutcome>, absl::Time now)>;

  // All the arguments outlive the Probers.
  Probers(SchedulerOutlet& outlet, const Fabric& fabric, const MembersByNode& members)
      : outlet_(outlet), fabric_(fabric), members_(members) {}

  bool busy() const { return done_ != nullptr; }
  // These jobs may start no round meanwhile, since the two would slow each other.
  const std::set<JobId>& held() const { return held_; }
  // Returns the member that probes for the node, or null where the node has none.
  PeerPtr At(std::string_view node) const;

  // No step may be under way. The step's hosts are positions in `nodes`. `done` runs in a later
  // Poll, once all have answered or have had time to.
  void Start(const planning::ProbeStep& step, std::span<const std::string> nodes,
             std::set<JobId> held, Done done, absl::Time now);
  void OnAnswer(const Peer& from, const proto::Probed& answer);
  // Whether Poll would start the bursts, or end the step.
  bool due(absl::Time now) const;
  absl::Time deadline() const { return busy() ? deadline_ : absl::InfiniteFuture(); }
  void Poll(absl::Time now);

 private:
  struct Awaited {
    PeerPtr peer;
    std::vector<size_t> probes;  // The member's probes have these positions in the step.
    bool ready = false;
  };

  SchedulerOutlet& outlet_;
  const Fabric& fabric_;
  const MembersByNode& members_;
  uint64_t ticket_ = 0;
  std::set<JobId> held_;
  Done done_;
  absl::Time deadline_;
  std::optional<absl::Duration> unstarted_;  // Bursts of this length wait to go.
  std::map<MemberId, Awaited> awaited_;
  std::vector<planning::ProbeOutcome> outcomes_;
};

}  // namespace banyan::scheduler
