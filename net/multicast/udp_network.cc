#include "net/multicast/udp_network.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <utility>

#include "base/units.h"
#include "net/io/descriptor.h"
#include "net/io/descriptor_watch.h"
#include "net/io/links.h"
#include "net/multicast/format.h"
#include "net/multicast/route.h"

namespace banyan::net {
namespace {

// Linux has these options from 4.18 and 5.0 on. The C library that the build uses is older.
constexpr int kUdpSegment = 103;
constexpr int kUdpGro = 104;

constexpr int kBufferBytes = 8 * kMiB;
constexpr int kTimeToLive = kMaxRouteEntries + 1;
constexpr uint32_t kTimesToLiveInUse = 16;
constexpr size_t kReadsAtOnce = 4;
constexpr size_t kReadBytes = 64 * kKiB;
// After so many calls the turn comes, which passes frames on and answers.
constexpr int kMaxCallsInTurn = 8;
// Repairs reach this count within half a second, before receivers take the fault for their own.
constexpr int kMaxFailuresInRow = 8;

sockaddr_in GroupAddress(uint16_t group) {
  return {.sin_family = AF_INET,
          .sin_port = htons(kMulticastUdpPort),
          .sin_addr = {htonl(uint32_t{kMulticastGroupPrefix} << 16 | group)}};
}

template <typename T>
bool SetOption(const Descriptor& socket, int level, int name, const T& value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

absl::StatusOr<Descriptor> BoundSocket(const sockaddr_in& address) {
  Descriptor made(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // Every process on a host that is in the multicast has the same address and port.
  if (made.get() < 0 || !SetOption(made, SOL_SOCKET, SO_REUSEADDR, address.sin_port != 0 ? 1 : 0) ||
      bind(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return SystemError("cannot bind a UDP socket");
  }
  return made;
}

class UdpInlet final : public DatagramNetwork::Inlet {
 public:
  UdpInlet(EventLoop& loop, Descriptor socket, uint32_t mtu, std::vector<char>& scratch,
           std::function<void(std::string_view)> take)
      : socket_(std::move(socket)),
        mtu_(mtu),
        scratch_(scratch),
        take_(std::move(take)),
        watch_(loop.io(), socket_.get(), [this, &loop] {
          for (int call = 0; call < kMaxCallsInTurn && ReadSome();) ++call;
          loop.RequestTurn();
          return true;
        }) {}

  uint32_t mtu() const override { return mtu_; }

  // The kernel charges the memory that a packet takes up, which may be a page for 1,500 bytes.
  uint64_t room() const override {
    int bytes = 0;
    socklen_t size = sizeof bytes;
    getsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &bytes, &size);
    return bytes / 3;
  }

 private:
  // Returns whether there may be more.
  bool ReadSome() {
    std::array<mmsghdr, kReadsAtOnce> messages{};
    std::array<iovec, kReadsAtOnce> places{};
    alignas(cmsghdr) std::array<std::array<char, CMSG_SPACE(sizeof(int))>, kReadsAtOnce> controls{};
    for (size_t index = 0; index < kReadsAtOnce; ++index) {
      places[index] = {&scratch_[index * kReadBytes], kReadBytes};
      messages[index].msg_hdr = {.msg_iov = &places[index],
                                 .msg_iovlen = 1,
                                 .msg_control = controls[index].data(),
                                 .msg_controllen = controls[index].size()};
    }
    const int count = recvmmsg(socket_.get(), messages.data(), kReadsAtOnce, 0, nullptr);
    for (int index = 0; index < count; ++index) {
      const std::string_view all(&scratch_[index * kReadBytes], messages[index].msg_len);
      int each = kReadBytes;
      const cmsghdr* control = CMSG_FIRSTHDR(&messages[index].msg_hdr);
      if (control != nullptr && control->cmsg_type == kUdpGro)
        std::memcpy(&each, CMSG_DATA(control), sizeof each);
      for (size_t at = 0; at < all.size(); at += each) take_(all.substr(at, each));
    }
    return std::cmp_equal(count, kReadsAtOnce);
  }

  const Descriptor socket_;
  const uint32_t mtu_;
  std::vector<char>& scratch_;
  const std::function<void(std::string_view)> take_;
  DescriptorWatch watch_;
};

// A single error is as good as a loss, which receivers report.
class UdpOutlet final : public DatagramNetwork::Outlet {
 public:
  UdpOutlet(Descriptor socket, uint16_t group, uint32_t mtu)
      : socket_(std::move(socket)), group_(GroupAddress(group)), mtu_(mtu) {}

  uint32_t mtu() const override { return mtu_; }

  absl::StatusOr<bool> Send(std::string_view datagrams, size_t each) override {
    SetApart(RouteOf(datagrams));
    const bool sent = WriteBatch(datagrams, each);
    if (!sent && errno == EAGAIN) return false;
    failures_ = sent ? 0 : failures_ + 1;
    if (failures_ >= kMaxFailuresInRow) return SystemError("its machine refuses to send them");
    return true;
  }

 private:
  // A switch's card joins like datagrams into a batch, and all of that takes the route of its
  // first. It never joins those whose times to live differ.
  void SetApart(std::string_view route) {
    if (route == route_) return;
    route_ = route;
    SetOption(socket_, IPPROTO_IP, IP_MULTICAST_TTL, kTimeToLive + ++routes_ % kTimesToLiveInUse);
  }

  // Returns whether any datagram was sent, and otherwise sets errno.
  bool WriteBatch(std::string_view datagrams, size_t each) {
    if (offload_ && std::exchange(each_, each) != each)
      offload_ = SetOption(socket_, IPPROTO_UDP, kUdpSegment, static_cast<int>(each));
    if (offload_) {
      if (Write(datagrams)) return true;
      // Some kernels refuse it on a card that does not compute checksums.
      if (errno != EIO) return false;
      offload_ = false;
      SetOption(socket_, IPPROTO_UDP, kUdpSegment, 0);
    }
    bool any = false;
    for (size_t at = 0; at < datagrams.size(); at += each) {
      const bool sent = Write(datagrams.substr(at, each));
      if (!sent && errno == EAGAIN) break;
      any |= sent;
    }
    return any;
  }

  bool Write(std::string_view bytes) const {
    return sendto(socket_.get(), bytes.data(), bytes.size(), 0,
                  reinterpret_cast<const sockaddr*>(&group_), sizeof group_) >= 0;
  }

  const Descriptor socket_;
  const sockaddr_in group_;
  const uint32_t mtu_;
  bool offload_ = true;
  size_t each_ = 0;
  int failures_ = 0;
  std::string route_;
  uint32_t routes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DatagramNetwork::Inlet>> UdpNetwork::Join(
    uint16_t group, const std::string& parent_ip, std::function<void(std::string_view)> take) {
  BANYAN_ASSIGN_OR_RETURN(const NetworkLink link, LinkToward(parent_ip));
  const sockaddr_in address = GroupAddress(group);
  BANYAN_ASSIGN_OR_RETURN(Descriptor socket, BoundSocket(address));
  if (!SetOption(socket, IPPROTO_IP, IP_ADD_MEMBERSHIP,
                 ip_mreqn{.imr_multiaddr = address.sin_addr, .imr_ifindex = link.index})) {
    return SystemError("cannot join a multicast group on " + link.name);
  }
  // Only with CAP_NET_ADMIN can a buffer be larger than net.core.rmem_max.
  if (!SetOption(socket, SOL_SOCKET, SO_RCVBUFFORCE, kBufferBytes))
    SetOption(socket, SOL_SOCKET, SO_RCVBUF, kBufferBytes);
  SetOption(socket, IPPROTO_UDP, kUdpGro, 1);
  scratch_.resize(kReadsAtOnce * kReadBytes);
  return std::make_unique<UdpInlet>(loop_, std::move(socket), link.mtu, scratch_, std::move(take));
}

absl::StatusOr<std::unique_ptr<DatagramNetwork::Outlet>> UdpNetwork::Open(
    uint16_t group, const std::string& own_ip, const std::string& child_ip) {
  BANYAN_ASSIGN_OR_RETURN(const NetworkLink link,
                          LinkToward(child_ip.empty() ? "127.0.0.1" : child_ip));
  BANYAN_ASSIGN_OR_RETURN(const in_addr own, ParseIpv4(own_ip));
  BANYAN_ASSIGN_OR_RETURN(Descriptor socket, BoundSocket({.sin_family = AF_INET, .sin_addr = own}));
  if (!SetOption(socket, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{.imr_ifindex = link.index}) ||
      !SetOption(socket, IPPROTO_IP, IP_MULTICAST_TTL, kTimeToLive) ||
      !SetOption(socket, IPPROTO_IP, IP_MULTICAST_LOOP, 0)) {
    return SystemError("cannot send multicast on " + link.name);
  }
  SetOption(socket, SOL_SOCKET, SO_SNDBUF, kBufferBytes);
  return std::make_unique<UdpOutlet>(std::move(socket), group, link.mtu);
}

}  // namespace banyan::net
