// An RdmaNetwork opens an engine's RDMA cards, and makes the ends of queue pairs on them. A
// transport owns it, on the event loop's thread, and closes every channel before it goes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/buffer_pool.h"
#include "memory/gpu_memory.h"
#include "net/io/event_loop.h"
#include "net/rdma/locality.h"
#include "net/rdma/ports.h"
#include "net/rdma/rdma_end.h"
#include "net/rdma/rdma_options.h"
#include "net/transport/usage.h"

namespace banyan::net {

class RdmaNetwork {
 public:
  struct OpenPort {
    ChosenPort chosen;
    CardLimits limits;
  };
  enum class GpuPath { kDmaBuf, kPeerMemory, kStaging };

  // An error says what is missing, and how to mend it. It is NotFound where there is no such card.
  static absl::StatusOr<std::unique_ptr<RdmaNetwork>> Open(EventLoop& loop,
                                                           memory::BufferPool& pool,
                                                           const RdmaOptions& options);
  ~RdmaNetwork();

  std::vector<OpenPort> ports() const;
  const RdmaUsage& usage() const;
  // The warnings say which faster ports go unused, and why.
  const std::vector<std::string>& warnings() const;

  // Returns null where no such port is open.
  std::shared_ptr<RdmaEnd> OpenEnd(std::string_view port, bool dialed, RdmaEnd::Say say);
  // Only the ports that are near will touch a GPU's memory.
  void SetLocality(Locality near);

  // Returns how a card would send this memory.
  GpuPath TryGpu(size_t card, const memory::GpuMemory& gpu, void* memory, size_t bytes) const;

 private:
  struct State;

  explicit RdmaNetwork(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace banyan::net
