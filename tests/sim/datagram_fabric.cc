#include "tests/sim/datagram_fabric.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "tests/sim/cluster.h"

namespace banyan::sim {
namespace {

constexpr uint32_t kMtu = 1500;

}  // namespace

class DatagramFabric::Plane final : public net::ForwardingPlane {
 public:
  Plane(DatagramFabric& fabric, std::string node, uint16_t id, size_t ports)
      : fabric_(fabric), node_(node), id_(id), ports_(ports), neighbours_{std::move(node)} {}

  uint16_t id() const override { return id_; }
  absl::StatusOr<Way> WayTo(const std::string& ip) override {
    const std::string& node = fabric_.cluster_.At(ip).node();
    if (PortTo(node) == neighbours_.size()) neighbours_.push_back(node);
    CHECK_LE(neighbours_.size(), ports_);
    return Way{PortTo(node), kMtu};
  }
  absl::StatusOr<Admission> Admit(uint32_t port, const std::string& sender_ip) override {
    const auto entry = admitted_.emplace(port, sender_ip);
    return Admission(this, [this, entry](void* /*plane*/) { admitted_.erase(entry); });
  }
  State state() const override {
    return {std::vector<std::string>(ports_), std::set(admitted_.begin(), admitted_.end()).size()};
  }

  // Returns whether the packet is for this node too.
  bool Replicate(const std::string& from, const Packet& packet) {
    const uint32_t in_port = PortTo(from);
    if (!admitted_.contains({in_port, packet.sender_ip})) return false;
    const std::vector<uint8_t> bytes(packet.bytes.begin(), packet.bytes.end());
    const size_t width = bytes[3];
    CHECK_LE(4 + bytes[2] * (3 + width), net::kRouteBudget);
    for (size_t index = 0; index < bytes[2]; ++index) {
      const uint8_t* entry = &bytes[4 + index * (3 + width)];
      if ((entry[0] << 8 | entry[1]) != id_) continue;
      CHECK_EQ(entry[2], in_port);
      for (size_t port = 1; port < 8 * width; ++port) {
        if ((entry[3 + port / 8] >> port % 8 & 1) != 0)
          fabric_.Cross(node_, neighbours_.at(port), packet);
      }
      return (entry[3] & 1) != 0;
    }
    CHECK(false) << "a datagram has left its route at " << node_;
  }

 private:
  uint32_t PortTo(const std::string& node) const {
    return std::ranges::find(neighbours_, node) - neighbours_.begin();
  }

  DatagramFabric& fabric_;
  const std::string node_;
  const uint16_t id_;
  const size_t ports_;
  std::vector<std::string> neighbours_;  // They are indexed by port.
  std::multiset<std::pair<uint32_t, std::string>> admitted_;
};

class DatagramFabric::Sockets final : public net::DatagramNetwork {
 public:
  Sockets(DatagramFabric& fabric, Process& process, size_t engine)
      : fabric_(fabric), process_(process), engine_(engine) {}

  absl::StatusOr<std::unique_ptr<Inlet>> Join(uint16_t group, const std::string& parent_ip,
                                              std::function<void(std::string_view)> take) override {
    auto inlet = std::make_unique<In>();
    inlet->socket_room = fabric_.socket_room;
    inlet->listener = std::make_shared<Listener>(
        &process_, engine_, group, fabric_.cluster_.At(parent_ip).node(), std::move(take));
    fabric_.listeners_[process_.node()].push_back(inlet->listener);
    return inlet;
  }

  absl::StatusOr<std::unique_ptr<Outlet>> Open(uint16_t group, const std::string& own_ip,
                                               const std::string& child_ip) override {
    auto outlet = std::make_unique<Out>();
    const std::string to = fabric_.cluster_.At(child_ip.empty() ? own_ip : child_ip).node();
    outlet->send = [=, this](std::string_view bytes) {
      const Packet packet{group, own_ip, std::string(bytes)};
      child_ip.empty() ? fabric_.Arrive(to, to, packet)
                       : fabric_.Cross(process_.node(), to, packet);
    };
    return outlet;
  }

 private:
  struct In final : Inlet {
    uint32_t mtu() const override { return kMtu; }
    uint64_t room() const override { return socket_room; }

    uint64_t socket_room = 0;
    std::shared_ptr<Listener> listener;
  };
  struct Out final : Outlet {
    uint32_t mtu() const override { return kMtu; }
    absl::StatusOr<bool> Send(std::string_view datagrams, size_t each) override {
      CHECK(each + net::kPacketHeaderBytes <= kMtu && datagrams.size() <= kMaxBytes);
      for (size_t at = 0; at < datagrams.size(); at += each) send(datagrams.substr(at, each));
      return true;
    }

    std::function<void(std::string_view)> send;
  };

  DatagramFabric& fabric_;
  Process& process_;
  const size_t engine_;
};

DatagramFabric::DatagramFabric(Cluster& cluster) : cluster_(cluster) {}
DatagramFabric::~DatagramFabric() = default;

net::DatagramNetwork* DatagramFabric::AddSockets(Process& process, size_t engine) {
  return sockets_.emplace_back(std::make_unique<Sockets>(*this, process, engine)).get();
}

net::ForwardingPlane* DatagramFabric::AddPlane(Process& process, size_t ports) {
  if (ports == 0) return nullptr;
  all_planes_.push_back(std::make_unique<Plane>(*this, process.node(), all_planes_.size(), ports));
  return planes_[process.node()] = all_planes_.back().get();
}

bool DatagramFabric::Chance(double chance) {
  constexpr uint64_t kSteps = 1'000'000;
  return chance > 0 && static_cast<double>(cluster_.timeline.Below(kSteps)) < chance * kSteps;
}

void DatagramFabric::Cross(const std::string& from, const std::string& to, Packet packet) {
  Timeline& timeline = cluster_.timeline;
  carried_bytes[to] += packet.bytes.size();
  absl::Time at = timeline.now();
  bool lost = cluster_.IsCut(from, to) || firewalled.contains(to) || Chance(weather.loss) ||
              (lossy.contains(to) && Chance(lossy[to]));
  if (const auto link = narrow.find(to); link != narrow.end() && !lost) {
    at = std::max(at, busy_until_[to]) + link->second.TimeFor(packet.bytes.size());
    lost = at - timeline.now() > link->second.TimeFor(128 * kKiB);
    if (!lost) busy_until_[to] = at;
  }
  if (lost) {
    dropped_bytes[to] += packet.bytes.size();
    return;
  }
  // The route is spared, since the planes here abort where a real one would drop.
  if (const size_t route = 4 + packet.bytes[2] * (3 + packet.bytes[3]); Chance(weather.damage))
    packet.bytes[route + timeline.Below(packet.bytes.size() - route)] ^= 0x10;
  for (int copies = Chance(weather.duplication) ? 2 : 1; copies > 0; --copies)
    timeline.At(at + timeline.UpTo(weather.jitter), [=, this] { Arrive(from, to, packet); });
}

void DatagramFabric::Arrive(const std::string& from, const std::string& at, const Packet& packet) {
  const auto plane = planes_.find(at);
  if (plane != planes_.end() && !plane->second->Replicate(from, packet)) return;
  std::erase_if(listeners_[at], [](const auto& listener) { return listener.expired(); });
  for (const std::weak_ptr<Listener>& weak : listeners_[at]) {
    const std::shared_ptr<Listener> listener = weak.lock();
    if (listener->group != packet.group || listener->from != from) continue;
    listener->process->Run(
        [weak, bytes = packet.bytes] {
          if (const auto open = weak.lock()) open->take(bytes);
        },
        listener->engine);
  }
}

}  // namespace banyan::sim
