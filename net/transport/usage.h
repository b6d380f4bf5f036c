// What a transport can tell an operator about its work.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace banyan::net {

// A Carrier says what carries one connection.
struct Carrier {
  enum class Kind { kTcp, kSharedMemory, kRdma };

  std::string_view name() const {
    return kind == Kind::kTcp ? "tcp" : kind == Kind::kRdma ? "rdma" : "shm";
  }

  Kind kind = Kind::kTcp;
  std::string why_tcp;        // This is set where one of the hop's ends could have used RDMA.
  absl::Duration round_trip;  // The round trip is 0 where it is unknown.
};

// An Outflow says how the network has taken what one end of a connection sends. Only TCP can tell.
struct Outflow {
  uint64_t backlog_bytes = 0;  // These bytes have been handed over, and have yet to arrive.
  // For so long, bytes have waited for the network, and not for either process.
  absl::Duration stalled;
  uint32_t flows = 0;
  uint32_t avoided_flows = 0;  // These flows' paths are much slower than the others'.
};

// These totals cover the time in which a transport has been moving data.
struct ThreadLoad {
  absl::Duration busy;  // The thread ran, or waited for a processor.
  absl::Duration late;  // The thread missed a timer, for whatever cause.
};

struct RdmaUsage {
  uint64_t written = 0;      // This many payloads were written into a peer's memory.
  uint64_t landed = 0;       // This many payloads were written here by a peer.
  uint64_t posts = 0;        // This many calls gave the card a list of sends or of receives.
  uint64_t requests = 0;     // This counts the requests in the lists of sends.
  uint64_t completions = 0;  // This counts the completions of both sends and receives.
  // This counts the payloads that were written or landed through staging buffers.
  uint64_t copies = 0;
  uint64_t registrations = 0;
};

}  // namespace banyan::net
