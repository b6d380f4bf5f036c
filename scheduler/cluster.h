// The Cluster holds what all jobs share. The scheduler owns it, and it outlives the jobs.
#pragma once

#include <functional>
#include <map>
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
  bool pacing = false;
  bool discovers = false;
  bool steers = false;
  absl::Duration peer_timeout;
  uint64_t window_bytes = 0;
  uint64_t stripe_bytes = 0;
  absl::Duration longest_stand;
  std::function<void(std::string_view)> log;
  uint64_t tickets = 0;                          // The last checkpoint or fetch got this ticket.
  uint64_t far_hops = 0;                         // Members have reported so many long round trips.
  absl::btree_map<std::string, PeerPtr> relays;  // The relays are keyed by node.
  MembersByNode members;
  Refusals refusals;
  Suspects suspects{fabric, relays, first_term(), log};
  Probers probers{outlet, fabric, members};
  Explorer explorer{{fabric, probers, members, discovers, tickets, log}};
  Steering steering{{fabric, probers, members, steers && pacing, log}};

  bool Paces(const JobPlan& plan) const { return pacing && plan.booked; }
  absl::Duration first_term() const { return 3 * peer_timeout; }
  absl::Duration lease() const { return peer_timeout / 2; }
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
