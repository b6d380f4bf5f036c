// One open RDMA port, and what all of a member's ports share. The RdmaNetwork owns both, on the
// event loop's thread, and they outlive every queue pair.
#pragma once

#include <asio/io_context.hpp>
#include <memory>

#include "absl/status/statusor.h"
#include "net/io/descriptor_watch.h"
#include "net/rdma/ports.h"
#include "net/rdma/registry.h"
#include "net/rdma/verbs.h"

namespace banyan::net {

struct RdmaContext {
  asio::io_context& io;
  memory::BufferPool& pool;
  const RdmaOptions options;
  Owned<rdma_event_channel> events;
  RdmaUsage usage;
  Registry registry{pool, usage};

  // A connection manager's id, with the traffic class set.
  absl::StatusOr<Owned<rdma_cm_id>> NewId(void* owner) const;
};

struct Card {
  // Listens on a free port.
  static absl::StatusOr<std::unique_ptr<Card>> Open(RdmaContext& context, ChosenPort chosen);

  // Host memory is registered in one way for both directions, so that a relay forwards from the
  // buffer that it received into.
  int access() const { return limits.windows ? Registry::kBindable : Registry::kPrivate; }

  RdmaContext& context;
  const ChosenPort chosen;
  CardLimits limits;
  bool is_software = false;  // It is Soft-RoCE.
  uint16_t port = 0;
  Domain domain;
  Owned<ibv_comp_channel> completions;
  std::unique_ptr<DescriptorWatch> completions_watch;
  Owned<rdma_cm_id> listener;
};

// "192.0.2.1" and a port, for the connection manager.
absl::StatusOr<sockaddr_storage> SocketAddress(const std::string& ip, uint16_t port);

}  // namespace banyan::net
