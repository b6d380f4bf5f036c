// NetworkTransport is the Transport over TCP, RDMA, and shared memory within a node. It runs on an
// event loop, which outlives it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "memory/buffer_pool.h"
#include "net/io/address.h"
#include "net/io/event_loop.h"
#include "net/rdma/rdma_network.h"
#include "net/transport/transport.h"
#include "net/wire/cluster_key.h"

namespace banyan::net {

class NetworkTransport final : public Transport {
 public:
  // The transport takes connections over shared memory at once, and over TCP after Listen.
  NetworkTransport(EventLoop& loop, memory::BufferPool& pool, ClusterKey key);
  ~NetworkTransport() override;

  // `siblings` are the transports of the process's engines from 1 on, which take connections
  // through this one's ports. They outlive its loop.
  void SharePorts(std::vector<NetworkTransport*> siblings);
  // `bind.host` is an ip. Listen returns the port, and may be called for several addresses.
  absl::StatusOr<uint16_t> Listen(const HostPort& bind);
  // The transport then takes and makes connections through these cards too. Call it before the loop
  // runs.
  void AddRdma(std::unique_ptr<RdmaNetwork> rdma);
  RdmaNetwork* rdma() const;  // The result may be null.

  // Returns the name for a DialTarget. It is empty where the system allows no Unix sockets.
  const std::string& local_name() const;

  void Observe(Observer& observer) override;
  ConnectionId Dial(const DialTarget& target, absl::Duration timeout) override;
  void Send(ConnectionId connection, Frame frame) override;
  void Close(ConnectionId connection) override;
  void Abort(ConnectionId connection) override;
  uint64_t Progress(ConnectionId connection) const override;
  StageCost MeasuredCost() const override;
  absl::Duration longest_turn() const override;
  bool Reaches(ConnectionId connection, const memory::Payload& memory) override;
  Carrier CarrierOf(ConnectionId connection) const override;
  Outflow OutflowOf(ConnectionId connection) const override;
  ThreadLoad load() const override;
  RdmaUsage rdma_usage() const override;

  // Ends a turn: writes what it has sent, with one system call for each flow where that fits.
  void Flush();

  // Stops accepting and closes every connection. They are gone within a second.
  void CloseAll();
  // The count includes the flows that have yet to name their connections, and those that have
  // yet to get their lent pages back.
  size_t connections() const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace banyan::net
