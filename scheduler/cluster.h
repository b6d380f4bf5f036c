// The Cluster holds what all jobs share. The scheduler owns it, and it outlives the jobs.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/btree_map.h"
#include "net/wire/cluster_key.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/network/explorer.h"
#include "scheduler/network/steering.h"
#include "scheduler/peer.h"
#include "scheduler/refusals.h"

namespace banyan::scheduler {

struct SchedulerOptions {
  std::optional<planning::Topology> topology;
  // `reload` reads the topology file again, and is null where there is no file.
  std::function<absl::StatusOr<planning::Topology>()> reload;
  bool pacing = true;
  bool discovery = true;
  bool steering = true;
  bool loopback_only = true;
  absl::Duration peer_timeout = absl::Seconds(10);
  uint64_t seed = 0;
  uint64_t window_bytes = 0;  // With 0, a window is chosen for each plan.
  // A job has at most one stripe for this much of its model. Less takes an engine no longer than
  // waking it does.
  uint64_t stripe_bytes = kMiB;
  // One grant may serve all the rounds that start within this time. Other jobs, checkpoints and new
  // workers wait that much longer.
  absl::Duration longest_stand = absl::Milliseconds(20);
  std::function<void(std::string_view)> log = [](std::string_view) {};
};

// Keeps plans off the links and relays that seem to have failed, each until its backoff expires.
class Suspects {
 public:
  using Log = std::function<void(std::string_view)>;

  Suspects(Fabric& fabric, const absl::btree_map<std::string, PeerPtr>& relays,
           absl::Duration first_term, Log log)
      : fabric_(fabric), relays_(relays), first_term_(first_term), log_(std::move(log)) {}

  // Does nothing unless one link joins the two.
  void BlameLink(const std::string& a, const std::string& b, absl::Time now);
  void BlameRelay(const std::string& node, absl::Time now);
  // The relay is avoided until it answers again.
  void SetAsideRelay(const std::string& node);
  bool IsAside(const std::string& node) const;
  // Drops a suspicion, once an operator has set the link or the relay has gone. A relay has no `b`.
  void Forget(const std::string& a, const std::string& b = "");
  // Lets plans use the suspected links again, for a job that cannot be planned without them.
  // Returns whether there were any.
  bool ClearLinks();

  // Poll needs no timer, since the scheduler's own pings make it run often enough.
  void Poll(absl::Time now);

 private:
  using Key = std::pair<std::string, std::string>;

  // Returns false for a link that the file or an operator has set since it was blamed.
  bool Restore(const Key& key, Suspect& suspect);

  Fabric& fabric_;
  const absl::btree_map<std::string, PeerPtr>& relays_;
  const absl::Duration first_term_;
  const Log log_;
  std::map<Key, Suspect> suspects_;
};

struct Cluster {
  SchedulerOutlet& outlet;
  Fabric fabric;
  net::ClusterKey key;
  const SchedulerOptions options;                // The fabric has taken the topology out of these.
  uint64_t tickets = options.seed << 32;         // The last checkpoint or fetch got this ticket.
  uint64_t far_hops = 0;                         // Members have reported so many long round trips.
  absl::btree_map<std::string, PeerPtr> relays;  // The relays are keyed by node.
  MembersByNode members;
  Refusals refusals;
  Suspects suspects{fabric, relays, first_term(), options.log};
  Probers probers{outlet, fabric, members};
  Explorer explorer{{fabric, probers, members, options.discovery, tickets, options.log}};
  Steering steering{{fabric, probers, members, options.steering && options.pacing, options.log}};

  bool Paces(const JobPlan& plan) const { return options.pacing && plan.booked; }
  absl::Duration peer_timeout() const { return options.peer_timeout; }
  absl::Duration first_term() const { return 3 * peer_timeout(); }
  absl::Duration lease() const { return peer_timeout() / 2; }
  void Log(std::string_view text) const { options.log(text); }
  void Ping(Peer& peer) const;
  // For a while, the plans of this job or feed give the peer no part in a multicast.
  void StopDatagrams(Peer& peer, const std::string& job, std::string_view cause,
                     absl::Time now) const;
  void RestoreDatagrams(Peer& peer, absl::Time now) const;
};

// Returns how long a job that has enough workers waits for the rest.
inline absl::Duration GatheringTime(absl::Duration peer_timeout) { return peer_timeout * 3 / 10; }

// Lets plans use a relay that has registered.
void OfferRelay(Fabric& fabric, const Peer& relay);

}  // namespace banyan::scheduler
