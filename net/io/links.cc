#include "net/io/links.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "base/text.h"
#include "net/io/descriptor.h"

namespace banyan::net {
namespace {

// What `bytes` lacks of a T is zero.
template <typename T>
T Leading(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string_view After(std::string_view bytes, size_t length) {
  return bytes.substr(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

std::map<int, std::string_view> Attributes(std::string_view bytes) {
  std::map<int, std::string_view> attributes;
  while (true) {
    const auto header = Leading<rtattr>(bytes);
    if (header.rta_len < sizeof header) return attributes;
    attributes[header.rta_type & NLA_TYPE_MASK] =
        After(bytes.substr(0, header.rta_len), sizeof header);
    bytes = After(bytes, header.rta_len);
  }
}

// Returns the body of each answer. The kernel has them ready when it is asked, so nothing waits.
template <typename Body>
absl::StatusOr<std::vector<std::string>> AskKernel(uint16_t type, bool all, const Body& body) {
  const Descriptor kernel(
      socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  struct {
    nlmsghdr header;
    Body body;
  } request{{.nlmsg_len = sizeof request,
             .nlmsg_type = type,
             .nlmsg_flags = static_cast<uint16_t>(NLM_F_REQUEST | (all ? NLM_F_DUMP : 0))},
            body};
  if (send(kernel.get(), &request, sizeof request, 0) < 0) return SystemError("netlink");
  std::vector<std::string> answers;
  std::string buffer(size_t{1} << 16, '\0');
  do {
    const ssize_t size = recv(kernel.get(), buffer.data(), buffer.size(), 0);
    if (size <= 0) return SystemError("netlink");
    for (std::string_view rest(buffer.data(), size); !rest.empty();) {
      const auto header = Leading<nlmsghdr>(rest);
      const std::string_view answer = After(rest.substr(0, header.nlmsg_len), sizeof header);
      if (header.nlmsg_type == NLMSG_ERROR)
        return absl::UnavailableError(std::strerror(-Leading<int>(answer)));
      if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_len == 0) return answers;
      answers.emplace_back(answer);
      rest = After(rest, header.nlmsg_len);
    }
  } while (all);
  return answers;
}

NetworkLink ReadLink(std::string_view answer) {
  const auto info = Leading<ifinfomsg>(answer);
  auto attributes = Attributes(After(answer, sizeof info));
  const std::string_view name = attributes[IFLA_IFNAME];
  const std::string_view master = Attributes(attributes[IFLA_LINKINFO])[IFLA_INFO_SLAVE_KIND];
  return {.index = info.ifi_index,
          .name = std::string(name.substr(0, name.find('\0'))),
          .mtu = Leading<uint32_t>(attributes[IFLA_MTU]),
          .mac = Leading<std::array<uint8_t, 6>>(attributes[IFLA_ADDRESS]),
          .loopback = info.ifi_type == ARPHRD_LOOPBACK,
          .ethernet = info.ifi_type == ARPHRD_ETHER,
          .enslaved = !master.empty() && !master.starts_with("vrf")};
}

}  // namespace

absl::StatusOr<in_addr> ParseIpv4(const std::string& ip) {
  in_addr address{};
  if (inet_pton(AF_INET, ip.c_str(), &address) == 1) return address;
  return absl::FailedPreconditionError(absl::StrCat(Quoted(ip), " is no IPv4 address"));
}

absl::StatusOr<std::vector<NetworkLink>> NetworkLinks() {
  BANYAN_ASSIGN_OR_RETURN(const auto answers, AskKernel(RTM_GETLINK, true, ifinfomsg{}));
  std::vector<NetworkLink> links(answers.size());
  std::ranges::transform(answers, links.begin(), ReadLink);
  return links;
}

absl::StatusOr<NetworkLink> LinkToward(const std::string& ip) {
  struct {
    rtmsg route{.rtm_family = AF_INET, .rtm_dst_len = 32};
    rtattr attribute{.rta_len = RTA_LENGTH(sizeof(in_addr)), .rta_type = RTA_DST};
    in_addr to{};
  } question;
  BANYAN_ASSIGN_OR_RETURN(question.to, ParseIpv4(ip));
  auto answers = AskKernel(RTM_GETROUTE, false, question);
  if (answers.ok() && !answers->empty()) {
    const int index = Leading<int>(Attributes(After(answers->front(), sizeof(rtmsg)))[RTA_OIF]);
    answers = AskKernel(RTM_GETLINK, false, ifinfomsg{.ifi_index = index});
  }
  if (answers.ok() && !answers->empty()) return ReadLink(answers->front());
  return absl::UnavailableError(absl::StrCat("no route to ", ip, ": ", answers.status().message()));
}

std::vector<std::string> RoutesThrough(const Interface& interface) {
  const auto index = static_cast<int>(if_nametoindex(interface.name.c_str()));
  const uint8_t family = IsV4(interface.ip) ? AF_INET : AF_INET6;
  std::set<std::string> networks;
  for (const std::string& answer : AskKernel(RTM_GETROUTE, true, rtmsg{.rtm_family = family})
                                       .value_or(std::vector<std::string>())) {
    const auto route = Leading<rtmsg>(answer);
    auto attributes = Attributes(After(answer, sizeof route));
    bool through = Leading<int>(attributes[RTA_OIF]) == index;
    for (std::string_view hops = attributes[RTA_MULTIPATH]; Leading<rtnexthop>(hops).rtnh_len > 0;
         hops = After(hops, Leading<rtnexthop>(hops).rtnh_len))
      through |= Leading<rtnexthop>(hops).rtnh_ifindex == index;
    if (index == 0 || !through || route.rtm_type != RTN_UNICAST) continue;
    const auto network = Leading<in6_addr>(attributes[RTA_DST]);
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(family, &network, text.data(), text.size());
    networks.insert(absl::StrCat(text.data(), "/", route.rtm_dst_len));
  }
  return {networks.begin(), networks.end()};
}

}  // namespace banyan::net
