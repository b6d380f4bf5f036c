// Simulated datagrams: each process's sockets, the links between nodes, and switches that follow
// docs/forwarding.md. The cluster owns it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/units.h"
#include "net/engine/junction.h"

namespace banyan::sim {

class Cluster;
class Process;

class DatagramFabric {
 public:
  // The chances are for each datagram on each link.
  struct Weather {
    double loss = 0;
    double duplication = 0;
    double damage = 0;
    absl::Duration jitter = absl::Microseconds(20);  // Which reorders them.
  };

  explicit DatagramFabric(Cluster& cluster);
  ~DatagramFabric();

  // With `ports`, the process's node gets a forwarding plane that has so many.
  net::ForwardingPlane* AddPlane(Process& process, size_t ports);
  net::DatagramNetwork* AddSockets(Process& process, size_t engine);
  // A relay without one has started there.
  void RemovePlane(const std::string& node) { planes_.erase(node); }

  Weather weather;
  uint64_t socket_room = 2 * kMiB;
  // These links are named by the node that they lead to.
  std::set<std::string> firewalled;
  std::map<std::string, double> lossy;
  std::map<std::string, Rate> narrow;  // Each has a queue of 128 KiB.
  std::map<std::string, uint64_t> carried_bytes;
  std::map<std::string, uint64_t> dropped_bytes;

 private:
  class Sockets;
  class Plane;
  struct Packet {
    uint16_t group = 0;
    std::string sender_ip;
    std::string bytes;
  };
  struct Listener {
    Process* process = nullptr;
    size_t engine = 0;
    uint16_t group = 0;
    std::string from;
    std::function<void(std::string_view)> take;
  };

  bool Chance(double chance);
  void Cross(const std::string& from, const std::string& to, Packet packet);
  void Arrive(const std::string& from, const std::string& at, const Packet& packet);

  Cluster& cluster_;
  std::vector<std::unique_ptr<Sockets>> sockets_;
  std::vector<std::unique_ptr<Plane>> all_planes_;
  std::map<std::string, Plane*> planes_;  // They are keyed by node. One outlives its relay.
  std::map<std::string, std::vector<std::weak_ptr<Listener>>> listeners_;
  std::map<std::string, absl::Time> busy_until_;
};

}  // namespace banyan::sim
