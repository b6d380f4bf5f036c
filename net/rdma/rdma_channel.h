// A Channel over one RDMA queue pair. Its byte stream travels in packets, and its large payloads
// are written straight to where the receiver wants them.
#pragma once

#include <memory>

#include "net/rdma/queue_pair.h"
#include "net/transport/channel.h"

namespace banyan::net {

std::shared_ptr<Channel> DialRdma(Card& card, const Rail& rail);

// An error has been sent to the peer too.
absl::StatusOr<std::shared_ptr<Channel>> AcceptRdma(Card& card, Owned<rdma_cm_id> id,
                                                    const ConnectionEvent& request);

}  // namespace banyan::net
