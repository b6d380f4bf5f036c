// A Channel over one RDMA queue pair. Its byte stream travels in packets, and its large payloads
// are written straight to where the receiver wants them.
#pragma once

#include <memory>

#include "net/rdma/queue_pair.h"

namespace banyan::net {

// The channel begins to make its queues at once.
std::shared_ptr<RdmaEnd> OpenRdmaChannel(Card& card, bool dialed, RdmaEnd::Say say);

}  // namespace banyan::net
