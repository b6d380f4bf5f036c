// EngineThreads owns the event loops, buffers and transports of a process's engines, and the
// threads of all but the home engine. The home engine's thread calls it.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "net/io/event_loop.h"
#include "net/member/member.h"
#include "net/multicast/udp_network.h"
#include "net/transport/network_transport.h"

namespace banyan::net {

class EngineThreads {
 public:
  struct Resources {
    Resources(memory::BufferPool& own_pool, const ClusterKey& key)
        : pool(own_pool), transport(loop, pool, key) {}

    memory::BufferPool& pool;
    EventLoop loop;
    UdpNetwork udp{loop};
    std::unique_ptr<RdmaNetwork> cards;  // The cards stay here until the transport listens.
    NetworkTransport transport;
  };

  EngineThreads(size_t engines, const ClusterKey& key);

  std::deque<Resources>& resources() { return resources_; }
  std::vector<EngineContext> Contexts();
  // Does what Engines::Park describes.
  std::shared_ptr<void> Park();

  // Drives the member until it has ended and every engine's connections have closed. The calling
  // thread is the home engine's.
  void Run(Member& member);

 private:
  void RunEngine(Member& member, size_t index);

  // All pools outlive all transports, any of which may hold a loan from any pool.
  std::deque<memory::BufferPool> pools_;
  std::deque<Resources> resources_;
  std::vector<std::jthread> threads_;
  std::atomic<size_t> drained_ = 0;  // This many threads have closed their connections.
};

}  // namespace banyan::net
