// Chooses which of a parent's cards talks to which of a child's.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "net/wire/dial_target.h"
#include "proto/control.pb.h"

namespace banyan::scheduler {

// Each pair has a position among the parent's cards and one among the child's.
using CardPairs = std::vector<std::pair<int, int>>;

bool InOneSubnet(const proto::DataAddress::Card& a, const proto::DataAddress::Card& b);

// Gives each card of either end one pair at least, with a card that `fits`, and spreads them
// evenly.
CardPairs SpreadCards(int parents, int children, const std::function<bool(int, int)>& fits);

struct RdmaRails {
  // Both lists are as in net::DialTarget.
  std::vector<net::RdmaRail> rails;
  std::vector<net::RdmaRail> spare_rails;
};

// Returns no rails where no two cards are of one kind.
RdmaRails PairRdmaCards(const proto::DataAddress& parent, const proto::DataAddress& child);

}  // namespace banyan::scheduler
