#include "net/multicast/route.h"

#include <algorithm>

#include "net/wire/bytes.h"
#include "net/wire/frame.h"
#include "proto/plan.pb.h"

namespace banyan::net {

void MulticastRoute::Merge(const MulticastRoute& other) {
  switches.insert(switches.end(), other.switches.begin(), other.switches.end());
  receivers.Add(other.receivers);
  mtu = std::min(mtu, other.mtu);
  room = std::min(room, other.room);
}

std::string MulticastRoute::HeaderFor(const IndexSet& wanted) const {
  uint32_t highest = 0;
  for (const Switch& each : switches) {
    for (const Branch& branch : each.branches) highest = std::max(highest, branch.port);
  }
  const size_t width = highest / 8 + 1;
  std::string header = {static_cast<char>(kRouteMagic), kRouteVersion, 0, static_cast<char>(width)};
  for (const Switch& each : switches) {
    std::string bitmap(width, '\0');
    bool used = false;
    for (const Branch& branch : each.branches) {
      if (!branch.receivers.Intersects(wanted)) continue;
      bitmap[branch.port / 8] = static_cast<char>(bitmap[branch.port / 8] | 1 << branch.port % 8);
      used = true;
    }
    if (!used) continue;
    ++header[2];
    header += {static_cast<char>(each.id >> 8), static_cast<char>(each.id),
               static_cast<char>(each.in_port)};
    header += bitmap;
  }
  return header;
}

std::string MulticastRoute::Encode() const {
  proto::MulticastRoute out;
  for (const Switch& each : switches) {
    proto::MulticastRoute::Switch& added = *out.add_switches();
    added.set_id(each.id);
    added.set_in_port(each.in_port);
    for (const Branch& branch : each.branches) {
      proto::MulticastRoute::Branch& way = *added.add_branches();
      way.set_port(branch.port);
      way.set_receivers(branch.receivers.Encoded());
    }
  }
  out.set_receivers(receivers.Encoded());
  out.set_mtu(mtu);
  out.set_room(room);
  return out.SerializeAsString();
}

absl::StatusOr<MulticastRoute> MulticastRoute::Decode(std::string_view bytes) {
  proto::MulticastRoute in;
  bool sound = in.ParseFromString(bytes) && in.switches_size() <= kMaxRouteEntries;
  const auto read_set = [&](std::string_view encoded) {
    IndexSet set = IndexSet::DecodeOrEmpty(encoded);
    sound &= !set.empty() && set.runs().back().end <= kMaxWorkers;
    return set;
  };
  MulticastRoute route{.receivers = read_set(in.receivers()), .mtu = in.mtu(), .room = in.room()};
  for (const proto::MulticastRoute::Switch& each : in.switches()) {
    route.switches.push_back({static_cast<uint16_t>(each.id()), each.in_port()});
    for (const proto::MulticastRoute::Branch& branch : each.branches()) {
      sound &= std::max(branch.port(), each.in_port()) < kMaxPorts;
      route.switches.back().branches.push_back({branch.port(), read_set(branch.receivers())});
    }
  }
  if (!sound) return ProtocolError("a multicast's route cannot be read");
  return route;
}

void MulticastPiece::AppendHeader(std::string& out, uint32_t multicast, uint64_t offset) {
  AppendBytes(out, multicast);
  AppendBytes(out, offset);
}

std::string_view RouteOf(std::string_view datagram) {
  std::array<uint8_t, kRouteStartBytes> start{};
  if (std::string_view rest = datagram;
      !TakeBytes(rest, start) || start[0] != kRouteMagic || start[1] != kRouteVersion)
    return {};
  return datagram.substr(0, start.size() + size_t{start[2]} * (kRouteEntryBytes + start[3]));
}

std::optional<MulticastPiece> MulticastPiece::Read(std::string_view datagram) {
  const std::string_view route = RouteOf(datagram);
  if (route.empty()) return std::nullopt;
  datagram.remove_prefix(route.size());
  MulticastPiece piece;
  if (!TakeBytes(datagram, piece.multicast) || !TakeBytes(datagram, piece.offset))
    return std::nullopt;
  piece.bytes = datagram;
  return piece;
}

}  // namespace banyan::net
