// An Overlay is a small graph of the hops that are worth considering for one demand. The receivers
// behind one switch form a single site, so it grows with racks and relays, and not with hosts.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "planning/planner/demand.h"
#include "planning/planner/network.h"

namespace banyan::planning {

using SiteId = uint32_t;
using HopId = uint32_t;

struct Site {
  enum class Kind {
    kSource,  // No hop enters it.
    kRelay,   // A relay is optional in a tree, unless it has members.
    kRack,    // Its receivers forward to each other. A host with several links is a rack of one.
  };

  Kind kind = Kind::kRack;
  NodeId node = 0;  // A rack has its anchor here.
  // The members are the receivers with this anchor. Only a free relay has any, and serves them all.
  std::vector<Receiver> members;
  std::vector<HopId> out;
  std::vector<HopId> in;
};

struct Hop {
  SiteId parent = 0;
  SiteId child = 0;
  // `down` and `up` are the loads between the two anchors, each way that the demand sends. They
  // leave out the ends' uplinks.
  const Usage* down = nullptr;
  const Usage* up = nullptr;
  bool one_link = false;  // The hop crosses one link, with the uplinks counted.
};

// The network and the demand must outlive the overlay.
class Overlay {
 public:
  Overlay(const Network& network, const Demand& demand);

  const Network& network() const { return network_; }
  const Demand& demand() const { return demand_; }
  const std::vector<Site>& sites() const { return sites_; }
  const std::vector<Hop>& hops() const { return hops_; }
  SiteId SiteOfSource(uint32_t source) const { return source_sites_[source]; }

  // Returns true if every hop crosses one link and no worker needs to forward. No two hops of a
  // tree then share a resource, so a tree costs exactly the sum of its hops.
  bool fully_relayed() const { return fully_relayed_; }

  // Returns true if every switch has a relay, capped or not.
  bool relays_serve_all() const { return relays_serve_all_; }

 private:
  struct Candidate {
    int distance = 0;
    bool optional = false;
    NodeId turn = 0;  // The site has this place in the ring of anchors, from the parent's on.
    SiteId site = 0;

    auto operator<=>(const Candidate&) const = default;
  };

  void AddSites();
  std::vector<Candidate> Candidates(SiteId parent, std::vector<SiteId>& visited_by) const;
  int UplinksOf(SiteId id) const;
  void AddHops(SiteId parent, std::vector<Candidate> candidates);
  bool IsOptional(SiteId site) const {
    return sites_[site].kind == Site::Kind::kRelay && sites_[site].members.empty();
  }

  const Network& network_;
  const Demand& demand_;
  std::vector<Site> sites_;
  std::vector<Hop> hops_;
  std::vector<SiteId> source_sites_;
  std::vector<std::vector<SiteId>> sites_at_;  // The index is the anchor. Sources are left out.
  size_t optional_count_ = 0;
  bool fully_relayed_ = true;
  bool relays_serve_all_ = true;
};

}  // namespace banyan::planning
