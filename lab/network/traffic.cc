#include "lab/network/traffic.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "base/status.h"
#include "lab/network/names.h"
#include "lab/network/nodes.h"
#include "net/io/descriptor.h"
#include "net/io/event_loop.h"
#include "net/io/links.h"

namespace banyan::lab {
namespace {

// A switch hashes each flow onto one path, so there are several.
constexpr size_t kFlows = 16;
constexpr size_t kDatagramBytes = 1472;
constexpr double kBytesOnWire = 1514;
constexpr absl::Duration kTick = absl::Milliseconds(1);
// A sender that is woken later than this does not make up for it.
constexpr absl::Duration kMaxCatchUp = absl::Milliseconds(20);

absl::StatusOr<net::Descriptor> SocketIn(planning::NodeId node) {
  std::optional<net::Descriptor> made;
  BANYAN_RETURN_IF_ERROR(InNode(node, [&] {
    made.emplace(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return made->get() >= 0 ? absl::OkStatus() : net::SystemError("cannot open a socket");
  }));
  return std::move(made).value_or(net::Descriptor(-1));
}

}  // namespace

// The receiver never reads. Its socket only keeps the kernel from answering every datagram.
absl::Status SendTraffic(planning::NodeId from, planning::NodeId to, Rate rate,
                         absl::Duration time) {
  sockaddr_in sink_address{.sin_family = AF_INET};
  BANYAN_ASSIGN_OR_RETURN(sink_address.sin_addr, net::ParseIpv4(DataAddress(to)));
  auto* const address = reinterpret_cast<sockaddr*>(&sink_address);
  socklen_t size = sizeof sink_address;
  BANYAN_ASSIGN_OR_RETURN(const net::Descriptor sink, SocketIn(to));
  if (bind(sink.get(), address, size) != 0 || getsockname(sink.get(), address, &size) != 0)
    return net::SystemError("cannot bind a socket");
  std::vector<net::Descriptor> flows;
  while (flows.size() < kFlows) {
    BANYAN_ASSIGN_OR_RETURN(net::Descriptor flow, SocketIn(from));
    if (connect(flow.get(), address, size) != 0) return net::SystemError("cannot send there");
    flows.push_back(std::move(flow));
  }
  const std::vector<char> datagram(kDatagramBytes);
  const absl::Duration each = absl::Seconds(kBytesOnWire / rate.bytes_per_second());
  absl::Time due = net::MonotonicNow();
  const absl::Time end = due + time;
  size_t sent = 0;
  for (absl::Time now = due; now < end; now = net::MonotonicNow()) {
    due = std::max(due, now - kMaxCatchUp);
    // A full queue drops the datagram, as a switch would.
    for (int count = 0; due <= now && count < 1000; ++count, due += each)
      send(flows[sent++ % kFlows].get(), datagram.data(), datagram.size(), 0);
    if (due > now) absl::SleepFor(kTick);
  }
  return absl::OkStatus();
}

}  // namespace banyan::lab
