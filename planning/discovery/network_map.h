// A NetworkMap is a value that joins all discoveries into one topology. Each host belongs to the
// last discovery that had it, and only hosts of one discovery are known in relation to each other.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "planning/discovery/probes.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

// A LearnedTopology comes from probes and not from a file, so its switches' names are made up.
struct LearnedTopology {
  struct Host {
    uint32_t region = 0;  // The hosts of one discovery have the same number.
    bool exact = false;
  };

  Topology topology;
  std::map<std::string, Host, std::less<>> hosts;
};

class NetworkMap {
 public:
  // A Region is one discovery's result. Its findings are indexed as its hosts are.
  struct Region {
    std::vector<std::string> hosts;
    absl::StatusOr<Findings> findings;
  };

  void Add(Region region);
  void Forget(const std::string& host) { places_.erase(host); }

  // Returns the discovery that has all these hosts, even if it found nothing, or else null.
  const Region* RegionOf(std::span<const std::string> hosts) const;
  // Returns `hosts`, and all other hosts that share a discovery with any of them.
  std::set<std::string> WithTheirRegions(std::set<std::string> hosts) const;
  // Returns whether the region's findings show more capacity than the map has for the same hosts.
  bool IsImprovedBy(const Region& region) const;

  LearnedTopology ToTopology() const;
  // Returns sentences that say what was measured and what was inferred.
  std::vector<std::string> Notes() const;

 private:
  struct Place {
    std::shared_ptr<const Region> region;
    uint32_t index = 0;
  };
  // A Part is a region, with the numbers of the hosts that still belong to it.
  using Part = std::pair<const Region*, std::vector<uint32_t>>;

  std::vector<Part> Parts() const;

  std::map<std::string, Place> places_;
};

// Returns sentences that name the hosts that a file puts into other racks than hop counts do.
std::vector<std::string> Disagreements(const Topology& file, const NetworkMap::Region& region);

}  // namespace banyan::planning
