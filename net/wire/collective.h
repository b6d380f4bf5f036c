// What the scheduler and a group's ranks both know of the group's two transfers.
#pragma once

#include <cstdint>

#include "base/units.h"
#include "net/wire/transfer.h"

namespace banyan::net {

// The negotiation has one tree, from the group's first rank. Small collectives travel on it too.
constexpr TransferId NegotiationTransfer(JobId group) { return {group, Purpose::kCollective, 0}; }
// The exchange has trees from every rank, which carry that rank's part of each large collective.
constexpr TransferId ExchangeTransfer(JobId group) { return {group, Purpose::kCollective, 1}; }

// No frame of a negotiation is larger.
inline constexpr uint32_t kMaxNegotiationBytes = 64 * kKiB;

}  // namespace banyan::net
