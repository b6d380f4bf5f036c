#include "net/probe/trace.h"

#include <linux/errqueue.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <asio/ip/tcp.hpp>
#include <asio/steady_timer.hpp>
#include <memory>
#include <ranges>
#include <vector>

#include "net/io/address.h"
#include "net/io/descriptor.h"
#include "net/probe/limits.h"

namespace banyan::net {
namespace {

// A member that only the last of these reaches counts as being 8 routers away.
constexpr std::array kTimesToLive = {1, 2, 3, 4, 5, 6, 7, 8, 64};
constexpr absl::Duration kLookPeriod = absl::Milliseconds(5);

Descriptor StartConnecting(const asio::ip::tcp::endpoint& to, int time_to_live) {
  Descriptor made(socket(to.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto set = [&](int level, int option, const auto& value) {
    setsockopt(made.get(), level, option, &value, sizeof value);
  };
  const bool v4 = to.address().is_v4();
  set(v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TTL : IPV6_UNICAST_HOPS, time_to_live);
  set(v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, 1);
  // Closing then resets the connection, and neither end keeps it in TIME_WAIT.
  set(SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  std::ignore = connect(made.get(), to.data(), to.size());
  return made;
}

bool HasConnected(const Descriptor& socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  return getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0;
}

// Linux queues a router's answer to a TCP socket from 5.8 on.
std::string RouterThatAnswered(const Descriptor& socket) {
  alignas(cmsghdr) std::array<char, 256> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  if (recvmsg(socket.get(), &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) return "";
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  if (header == nullptr) return "";
  auto* const error = reinterpret_cast<sock_extended_err*>(CMSG_DATA(header));
  const bool icmp = error->ee_origin == SO_EE_ORIGIN_ICMP || error->ee_origin == SO_EE_ORIGIN_ICMP6;
  return icmp ? IpOf(SO_EE_OFFENDER(error)) : "";
}

struct Tracing {
  asio::steady_timer timer;
  uint64_t ticket;
  std::function<void(proto::Probed)> done;
  // Each target has a socket for each time to live, or none if its address is no ip.
  std::vector<std::vector<Descriptor>> targets;
  absl::Duration waited;
  bool all_answered = false;
};

proto::Probed ResultOf(const Tracing& tracing) {
  proto::Probed result;
  result.set_ticket(tracing.ticket);
  for (const std::vector<Descriptor>& sockets : tracing.targets) {
    proto::Probed::Trace& trace = *result.add_traces();
    const auto first = std::ranges::find_if(sockets, HasConnected);
    if (first == sockets.end()) continue;
    trace.set_routers(first - sockets.begin());
    if (trace.routers() >= 2) trace.set_second_router(RouterThatAnswered(sockets[1]));
  }
  return result;
}

// Flows take different paths, so the trace looks once more after every target has answered.
void AwaitAnswers(std::unique_ptr<Tracing> tracing) {
  asio::steady_timer& timer = tracing->timer;
  timer.expires_after(absl::ToChronoNanoseconds(kLookPeriod));
  timer.async_wait([tracing = std::move(tracing)](const asio::error_code& /*never*/) mutable {
    tracing->waited += kLookPeriod;
    if (tracing->all_answered || tracing->waited >= kMaxTraceTime)
      return tracing->done(ResultOf(*tracing));
    tracing->all_answered = std::ranges::all_of(tracing->targets, [](const auto& sockets) {
      return sockets.empty() || HasConnected(sockets.back());
    });
    AwaitAnswers(std::move(tracing));
  });
}

}  // namespace

void Trace(EventLoop& loop, const proto::Probe& order, std::function<void(proto::Probed)> done) {
  auto tracing =
      std::make_unique<Tracing>(asio::steady_timer(loop.io()), order.ticket(), std::move(done));
  for (const std::string& address : order.traces() | std::views::take(kMaxTraces)) {
    std::vector<Descriptor>& sockets = tracing->targets.emplace_back();
    const HostPort target = ParseHostPort(address).value_or(HostPort());
    asio::error_code not_numeric;
    const asio::ip::address ip = asio::ip::make_address(target.host, not_numeric);
    if (not_numeric) continue;
    for (const int time_to_live : kTimesToLive)
      sockets.push_back(StartConnecting({ip, target.port}, time_to_live));
  }
  AwaitAnswers(std::move(tracing));
}

}  // namespace banyan::net
