// Works out which of a member's cards leads to which of its node's neighbours in the topology file.
#pragma once

#include <string>
#include <vector>

#include "planning/topology/topology.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

// It fills in every member's `cards`, and returns a sentence for the hosts that have fewer cards
// than links. `file` may be null.
//
// A card leads to the neighbour that has a member in the card's subnet, such as a switch's relay.
// The other cards lead to the other neighbours, in the order of --interface and of the file's
// links. Where the user has named no cards, a host uses its fastest, one for each link.
std::vector<std::string> WireCards(const planning::Topology* file, const MembersByNode& members);

}  // namespace banyan::scheduler
