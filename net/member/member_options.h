// The flags that relays, shards and workers share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "net/io/listen_options.h"
#include "net/rdma/rdma_options.h"
#include "net/wire/tls_files.h"

namespace banyan {

inline constexpr absl::Duration kDefaultTimeout = absl::Minutes(5);
inline constexpr uint32_t kMaxIoThreads = 64;

struct MemberOptions {
  std::string scheduler = "127.0.0.1:7400";
  std::string node;  // Empty: the host name.
  std::string token;
  ListenOptions network;
  RdmaOptions rdma;
  std::shared_ptr<const TlsFiles> tls;
  absl::Duration timeout = kDefaultTimeout;
  uint32_t io_threads = 0;
};

}  // namespace banyan
