// A TransferPlan holds one transfer's trees at the scheduler: it has the fabric plan them, signs
// them for their roots, and finds what is to blame when one of their hops dies. A job has one for
// its rounds, and so has each leg of a feed's delivery, and each group of ranks.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "scheduler/cluster.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {

class TransferPlan {
 public:
  struct Hop {
    TreeVertex parent;
    TreeVertex child;
  };
  // Finds the process at a vertex that is no relay.
  using MemberAt = std::function<Peer&(const TreeVertex&)>;

  // The cluster outlives the TransferPlan.
  TransferPlan(Cluster& cluster, net::TransferId id) : cluster_(cluster), id_(id) {}

  // Plans anew. Where that fails for links that are only suspected, it tries those again.
  absl::Status Plan(const JobShape& shape);
  // Gives up the plan, and all that it has booked.
  void Drop() { cluster_.fabric.RemoveJob(id_.job); }
  // The fabric may change the plan whenever it grants.
  const JobPlan& plan() const { return cluster_.fabric.plan(id_.job); }

  std::vector<proto::Status::Tree> Summarize() const;

  // Returns a message for each root. It fails as Unavailable where a relay has gone meanwhile.
  absl::StatusOr<std::vector<proto::Plan>> Sign(const PlanSettings& settings,
                                                const MemberAt& member_at);

  // The next four methods describe the plan that was last signed. Its relays are keyed by node.
  const absl::btree_map<std::string, PeerPtr>& relays() const { return relays_; }
  // Returns null where the plan has no process of that label.
  const TreeVertex* Find(const std::string& label) const;
  std::optional<Hop> FindHop(const proto::Broken& report) const;
  // Returns the longest round trip that the relays or these members have measured.
  absl::Duration LongestRoundTrip(const std::vector<PeerPtr>& members) const;

  // Asks the relays whether they live, after a fault.
  void PingRelays(absl::Time now);
  // Sets aside the relays that have not answered. Until they have had time to, it returns when to
  // call again.
  std::optional<absl::Time> AwaitRelays(absl::Time now);
  // Has later plans avoid a dead hop whose members answer the scheduler. `again` says that new
  // trees have failed too.
  void Blame(const Hop& hop, bool again, absl::Time now);

  // The next two methods do all that for a transfer that has no halt in which to hear from its
  // members. NoteDeadHop notes the report's hop, and asks its ends whether they live.
  void NoteDeadHop(const proto::Broken& report, const MemberAt& member_at, absl::Time now);
  // Blames the noted hops whose ends have answered, and passes each to `blamed`. Until it can, it
  // returns when to call again.
  std::optional<absl::Time> JudgeDeadHops(const MemberAt& member_at,
                                          absl::FunctionRef<void(const Hop&)> blamed,
                                          absl::Time now);

 private:
  Cluster& cluster_;
  const net::TransferId id_;
  absl::btree_map<std::string, PeerPtr> relays_;
  std::map<std::string, TreeVertex> vertices_;  // The vertices are keyed by label.
  std::optional<absl::Time> probed_at_;
  std::vector<Hop> dead_hops_;
};

// Reports of further dead hops add nothing to the blame for one fault.
inline constexpr size_t kMaxDeadHops = 64;

}  // namespace banyan::scheduler
