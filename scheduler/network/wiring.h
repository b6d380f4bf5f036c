// Works out which of a member's cards leads to which of its node's neighbours in the topology file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "planning/topology/topology.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

// A card leads to the neighbour that has a member in the card's subnet, such as a switch's relay.
// The other cards lead to the other neighbours, in the order of --interface and of the file's
// links. Where the user has named no cards, a host uses its fastest, one for each link.
class Wiring {
 public:
  // The members outlive the Wiring.
  explicit Wiring(const MembersByNode& members) : members_(members) {}

  // SetFile and Add fill in the `cards` of the members that they concern.
  void SetFile(const planning::Topology& file);
  void Add(Peer& member) const;

  // Whether the file gives some host several links.
  bool has_rails() const { return !neighbours_.empty(); }
  // Returns a sentence where some hosts have fewer cards than links.
  std::optional<std::string> Note() const;

 private:
  void Wire(Peer& member) const;

  const MembersByNode& members_;
  // Only hosts with several links are listed.
  std::map<std::string, std::vector<std::string>> neighbours_;
};

}  // namespace banyan::scheduler
