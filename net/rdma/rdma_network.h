// A member's RDMA cards: it opens them, takes connections on each, and dials through them. A
// transport owns it, on the event loop's thread, and closes every channel before it goes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/buffer_pool.h"
#include "memory/gpu_memory.h"
#include "net/io/event_loop.h"
#include "net/rdma/ports.h"
#include "net/rdma/rdma_options.h"
#include "net/transport/channel.h"
#include "net/transport/usage.h"
#include "net/wire/dial_target.h"

namespace banyan::net {

class RdmaNetwork {
 public:
  struct Listening {
    ChosenPort chosen;
    uint16_t port = 0;
    CardLimits limits;
  };
  struct Welcome {
    std::function<bool()> has_room;  // Requests wait for it, for a while.
    std::function<void(std::shared_ptr<Channel>)> take;
  };
  enum class Peers { kOnThisHost, kAnywhere };
  enum class GpuPath { kDmaBuf, kPeerMemory, kStaging };

  // An error says what is missing, and how to mend it. It is NotFound where there is no such card.
  static absl::StatusOr<std::unique_ptr<RdmaNetwork>> Open(EventLoop& loop,
                                                           memory::BufferPool& pool,
                                                           const RdmaOptions& options);
  ~RdmaNetwork();

  // One for each card.
  std::vector<Listening> listening() const;
  const RdmaUsage& usage() const;

  void StartAccepting(Peers peers, Welcome welcome);
  void StopAccepting();
  std::shared_ptr<Channel> Dial(const Rail& rail);

  // How a card would send this memory.
  GpuPath TryGpu(size_t card, const memory::GpuMemory& gpu, void* memory, size_t bytes) const;

 private:
  struct State;

  explicit RdmaNetwork(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace banyan::net
