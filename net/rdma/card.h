// A Card is one open RDMA port, and an RdmaContext is what all of an engine's ports share. The
// RdmaNetwork owns both, on the event loop's thread, and they outlive every queue pair.
#pragma once

#include <algorithm>
#include <asio/io_context.hpp>
#include <memory>

#include "absl/status/statusor.h"
#include "net/io/descriptor_watch.h"
#include "net/io/errands.h"
#include "net/rdma/locality.h"
#include "net/rdma/ports.h"
#include "net/rdma/registry.h"
#include "net/rdma/verbs.h"

namespace banyan::net {

struct RdmaContext {
  asio::io_context& io;
  memory::BufferPool& pool;
  const RdmaOptions options;
  RdmaUsage usage;
  Registry registry{usage};
  Errands* errands = nullptr;
  Locality locality;  // This is the locality of the process's GPUs.
};

struct Card {
  static absl::StatusOr<std::unique_ptr<Card>> Open(RdmaContext& context, ChosenPort chosen);

  // The kernel binds no window to a dma-buf.
  bool has_windows_for(const memory::Payload& memory) const {
    return limits.windows && memory.extent().gpu == nullptr;
  }
  // Memory is registered in one way for both directions, so that a relay forwards from the buffer
  // that it received into.
  int access(const memory::Payload& memory) const {
    return has_windows_for(memory) ? Registry::kBindable : Registry::kWritable;
  }
  bool is_near_gpu() const {
    const Locality& near = context.locality;
    return !near.across_sockets &&
           (near.ports.empty() || std::ranges::count(near.ports, chosen.port.name()) > 0);
  }

  absl::StatusOr<ibv_port_attr> QueryPort() const;

  RdmaContext& context;
  const ChosenPort chosen;
  CardLimits limits;
  bool is_software = false;  // The card is Soft-RoCE.
  // The card has written these bytes since it last granted a place, or a payload landed in one.
  size_t written_since_arrival = 0;
  Domain domain;
  Owned<ibv_comp_channel> completions;
  std::unique_ptr<DescriptorWatch> completions_watch;
};

}  // namespace banyan::net
