#include "cli/doctor/packet_size.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <asio/ip/tcp.hpp>
#include <cstring>
#include <vector>

#include "absl/time/clock.h"
#include "base/status.h"
#include "net/io/address.h"
#include "net/io/descriptor.h"
#include "net/io/event_loop.h"

namespace banyan::doctor {
namespace {

// With 0, the kernel chooses. The others are those of RoCE, Ethernet, VXLAN and tunnels.
constexpr std::array kUsualMtus = {0, 4200, 1500, 1450, 1280, 576};
// The wait allows for a segment that is lost twice, or that a router asks to have smaller.
constexpr absl::Duration kSegmentPatience = absl::Seconds(1);

struct Segment {
  net::Descriptor socket;
  uint32_t packet_bytes = 0;
};

tcp_info InfoOf(const net::Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

absl::StatusOr<Segment> SendSegment(const asio::ip::tcp::endpoint& to, int mtu) {
  net::Descriptor made(socket(to.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int headers = to.address().is_v4() ? 40 : 60;
  if (const int mss = mtu - headers; mtu > 0)
    setsockopt(made.get(), IPPROTO_TCP, TCP_MAXSEG, &mss, sizeof mss);
  const timeval patience = absl::ToTimeval(2 * kSegmentPatience);
  setsockopt(made.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  // Closing then resets the connection, and the kernel stops sending a segment that is lost.
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(made.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  if (connect(made.get(), to.data(), to.size()) != 0)
    return absl::UnavailableError(errno == EINPROGRESS ? "no answer" : std::strerror(errno));
  const tcp_info info = InfoOf(made);
  const std::string zeros(info.tcpi_snd_mss, '\0');
  send(made.get(), zeros.data(), zeros.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  const int options = (info.tcpi_options & TCPI_OPT_TIMESTAMPS) != 0 ? TCPOLEN_TSTAMP_APPA : 0;
  return Segment{std::move(made), info.tcpi_snd_mss + headers + options};
}

// A listener that has read the zeros hangs up, which shows as well that they came.
bool HasArrived(const Segment& segment) {
  int unacknowledged = 0;
  ioctl(segment.socket.get(), SIOCOUTQ, &unacknowledged);
  return unacknowledged == 0 || InfoOf(segment.socket).tcpi_state == TCP_CLOSE;
}

}  // namespace

absl::StatusOr<PacketSizes> MeasurePacketSizes(const std::string& host, uint16_t port) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> ips, net::Resolve(host));
  asio::error_code ignored;
  const asio::ip::tcp::endpoint to(asio::ip::make_address(ips.front(), ignored), port);
  std::vector<Segment> segments;
  for (const int mtu : kUsualMtus) {
    BANYAN_ASSIGN_OR_RETURN(Segment segment, SendSegment(to, mtu));
    segments.push_back(std::move(segment));
  }
  const absl::Time deadline = net::MonotonicNow() + kSegmentPatience;
  while (!HasArrived(segments.front()) && net::MonotonicNow() < deadline)
    absl::SleepFor(absl::Milliseconds(5));
  // A router on the way may have asked for less.
  const uint32_t path_mtu = InfoOf(segments.front().socket).tcpi_pmtu;
  PacketSizes sizes{
      .sent = std::min(segments.front().packet_bytes, path_mtu > 0 ? path_mtu : UINT32_MAX)};
  for (const Segment& segment : segments) {
    if (HasArrived(segment))
      sizes.arrived = std::max(sizes.arrived, std::min(segment.packet_bytes, sizes.sent));
  }
  return sizes;
}

}  // namespace banyan::doctor
