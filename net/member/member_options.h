// MemberOptions holds the flags that relays, shards and workers share.
#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "net/io/listen_options.h"
#include "net/rdma/rdma_options.h"
#include "net/wire/cluster_key.h"

namespace banyan::net {

inline constexpr absl::Duration kDefaultTimeout = absl::Minutes(5);

struct MemberOptions {
  std::string scheduler = "127.0.0.1:7400";
  std::string node;  // An empty name stands for the host name.
  ClusterKey key{""};
  ListenOptions network;
  RdmaOptions rdma;
  absl::Duration timeout = kDefaultTimeout;
  uint32_t engines = 1;

  // Deliveries and collectives have one stripe, so more engines would only idle.
  MemberOptions WithOneEngine() const {
    MemberOptions own = *this;
    own.engines = 1;
    return own;
  }
};

}  // namespace banyan::net
