// All that discoveries have found, as one topology. Each host belongs to the last discovery that
// had it, and only hosts of one discovery are known in relation to each other. A plain value.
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

// A topology that was not given. Its switches' names are made up.
struct LearnedTopology {
  struct Host {
    uint32_t region = 0;  // The hosts of one discovery have the same.
    bool exact = false;
  };

  Topology topology;
  std::map<std::string, Host, std::less<>> hosts;
};

class NetworkMap {
 public:
  // One discovery. Its findings are indexed as its hosts are.
  struct Region {
    std::vector<std::string> hosts;
    absl::StatusOr<Findings> findings;
  };

  void Add(Region region);
  void Forget(const std::string& host) { places_.erase(host); }

  // It is null unless one discovery has all these hosts, whether or not it has found anything.
  const Region* RegionOf(std::span<const std::string> hosts) const;
  // It adds all hosts that are known in relation to any of these.
  std::set<std::string> WithTheirRegions(std::set<std::string> hosts) const;
  // Whether these findings show more room than those that it has of the same hosts.
  bool IsImprovedBy(const Region& region) const;

  LearnedTopology ToTopology() const;
  // These sentences say what was measured and what was inferred.
  std::vector<std::string> Notes() const;

 private:
  struct Place {
    std::shared_ptr<const Region> region;
    uint32_t index = 0;
  };
  // A region, with the numbers of the hosts that still belong to it.
  using Part = std::pair<const Region*, std::vector<uint32_t>>;

  std::vector<Part> Parts() const;

  std::map<std::string, Place> places_;
};

// These sentences name the hosts that a file puts into other racks than hop counts do.
std::vector<std::string> Disagreements(const Topology& file, const NetworkMap::Region& region);

}  // namespace banyan::planning
