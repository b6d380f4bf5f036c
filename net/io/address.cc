#include "net/io/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <fstream>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::net {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<AddressList> Lookup(const std::string& host, const char* port) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port, &hints, &list); error != 0) {
    return absl::UnavailableError(
        absl::StrCat("the name ", Quoted(host), " does not resolve: ", gai_strerror(error)));
  }
  return AddressList(list, freeaddrinfo);
}

Rate SpeedOf(std::string_view interface) {
  int mbps = 0;
  std::ifstream(absl::StrCat("/sys/class/net/", interface, "/speed")) >> mbps;
  return Rate::Mbps(std::max(mbps, 0));
}

uint32_t PrefixBits(const sockaddr* mask) {
  uint32_t bits = 0;
  if (mask == nullptr) return bits;
  for (const uint8_t byte : BytesOfIp(IpOf(mask))) bits += std::popcount(byte);
  return bits;
}

bool ParsePort(std::string_view text, uint16_t& port) {
  uint32_t value = 0;
  if (!absl::SimpleAtoi(text, &value) || value > UINT16_MAX) return false;
  port = static_cast<uint16_t>(value);
  return true;
}

}  // namespace

absl::StatusOr<HostPort> ParseHostPort(std::string_view text) {
  absl::Status malformed =
      Invalid(Quoted(text), " is not HOST:PORT, such as 10.0.0.1:7400 or [fd00::1]:7400");
  HostPort result;
  const bool bracketed = text.starts_with('[');
  const size_t host_end = std::min(text.find(bracketed ? ']' : ':'), text.size());
  if (bracketed && host_end == text.size()) return malformed;
  result.host = bracketed ? text.substr(1, host_end - 1) : text.substr(0, host_end);
  std::string_view ports = text.substr(host_end + (bracketed ? 1 : 0));
  if (text.empty() || result.host.size() > 255) return malformed;
  if (ports.empty()) return result;
  if (!ports.starts_with(':')) return malformed;
  ports.remove_prefix(1);
  const size_t dash = ports.find('-');
  const std::string_view last = dash == std::string_view::npos ? ports : ports.substr(dash + 1);
  if (!ParsePort(ports.substr(0, dash), result.port) || !ParsePort(last, result.last_port) ||
      result.last_port < result.port) {
    return malformed;
  }
  return result;
}

std::string JoinHostPort(std::string_view host, uint32_t port) {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<std::vector<std::string>> Resolve(const std::string& host) {
  BANYAN_ASSIGN_OR_RETURN(const AddressList list, Lookup(host, nullptr));
  std::vector<std::string> ips;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    ips.push_back(IpOf(entry->ai_addr));
  }
  std::ranges::stable_partition(ips, IsV4);
  return ips;
}

std::string IpOf(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<uint8_t> BytesOfIp(const std::string& ip) {
  std::vector<uint8_t> bytes(IsV4(ip) ? 4 : 16);
  if (inet_pton(IsV4(ip) ? AF_INET : AF_INET6, ip.c_str(), bytes.data()) != 1) bytes.clear();
  return bytes;
}

bool InRange(const std::string& ip, const std::string& network, size_t bits) {
  const std::vector<uint8_t> a = BytesOfIp(ip);
  const std::vector<uint8_t> b = BytesOfIp(network);
  if (a.size() != b.size() || bits > 8 * a.size()) return false;
  for (size_t bit = 0; bit < bits; ++bit) {
    if (((a[bit / 8] ^ b[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

bool InRange(const std::string& ip, std::string_view range) {
  const size_t slash = range.find('/');
  size_t bits = 0;
  return slash != std::string_view::npos && absl::SimpleAtoi(range.substr(slash + 1), &bits) &&
         InRange(ip, std::string(range.substr(0, slash)), bits);
}

bool IsV4(const std::string& ip) { return !absl::StrContains(ip, ':'); }

bool IsLoopback(const std::string& ip) {
  return InRange(ip, "127.0.0.0", 8) || InRange(ip, "::1", 128);
}

bool IsWildcard(const std::string& ip) {
  return InRange(ip, "0.0.0.0", 32) || InRange(ip, "::", 128);
}

absl::StatusOr<std::string> SourceAddressFor(const std::string& ip) {
  BANYAN_ASSIGN_OR_RETURN(const AddressList target, Lookup(ip, "9"));
  // Connecting a datagram socket only consults the routing table.
  const int probe = socket(target->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return absl::ErrnoToStatus(errno, "cannot open a socket");
  const absl::Cleanup close_probe = [probe] { close(probe); };
  sockaddr_storage source{};
  socklen_t size = sizeof source;
  if (connect(probe, target->ai_addr, target->ai_addrlen) != 0 ||
      getsockname(probe, reinterpret_cast<sockaddr*>(&source), &size) != 0) {
    return absl::ErrnoToStatus(errno, "no route to " + ip);
  }
  return IpOf(reinterpret_cast<sockaddr*>(&source));
}

bool Interface::is_container_bridge() const {
  for (const std::string_view prefix : {"docker", "podman", "cni", "virbr", "lxcbr", "lxdbr"}) {
    if (name.starts_with(prefix)) return true;
  }
  // Docker names a user's network "br-" and twelve hex digits. "br-ex" is a host's real uplink.
  return name.size() == 15 && name.starts_with("br-") &&
         name.find_first_not_of("0123456789abcdef", 3) == std::string::npos;
}

std::vector<Interface> LocalInterfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    std::string ip = IpOf(entry->ifa_addr);
    if (ip.starts_with("fe80:")) continue;
    interfaces.push_back(
        {entry->ifa_name, std::move(ip), PrefixBits(entry->ifa_netmask), SpeedOf(entry->ifa_name)});
  }
  freeifaddrs(list);
  std::ranges::stable_partition(interfaces, IsV4, &Interface::ip);
  return interfaces;
}

absl::StatusOr<Interface> FindInterface(const std::vector<Interface>& interfaces,
                                        std::string_view name_or_cidr) {
  for (const Interface& interface : interfaces) {
    if (interface.name == name_or_cidr || InRange(interface.ip, name_or_cidr)) return interface;
  }
  return Invalid("no interface matches ", Quoted(name_or_cidr), "; this host has ",
                 absl::StrJoin(interfaces, ", ", [](std::string* out, const Interface& each) {
                   absl::StrAppend(out, each.name, " (", each.ip, ")");
                 }));
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

}  // namespace banyan::net
