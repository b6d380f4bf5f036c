// Hosts, ports and this machine's interfaces. An "ip" is an IPv4 or IPv6 address as text.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"

namespace banyan::net {

struct HostPort {
  std::string host;  // The host is a name or an ip, and may be empty.
  // The port is 0 where none was given. A listener takes the first that is free from `port` to
  // `last_port`.
  uint16_t port = 0;
  uint16_t last_port = 0;
};

// Parses "host:7400", "[::1]:7400", ":7400", "host" or "host:7500-7510".
absl::StatusOr<HostPort> ParseHostPort(std::string_view text);
std::string JoinHostPort(std::string_view host, uint32_t port);

// Blocks on the resolver. IPv4 comes first, and the list is not empty.
absl::StatusOr<std::vector<std::string>> Resolve(const std::string& host);

std::string IpOf(const sockaddr* address);
// Returns 4 or 16 bytes, or none where `ip` is no address.
std::vector<uint8_t> BytesOfIp(const std::string& ip);
// Whether both are of one family, and agree in their first `bits`.
bool InRange(const std::string& ip, const std::string& network, size_t bits);
// Does the same for a range such as "10.1.0.0/16". Other text holds nothing.
bool InRange(const std::string& ip, std::string_view range);
bool IsV4(const std::string& ip);
bool IsLoopback(const std::string& ip);
bool IsWildcard(const std::string& ip);

// Returns the local address from which packets to `ip` would leave. Nothing is sent.
absl::StatusOr<std::string> SourceAddressFor(const std::string& ip);

struct Interface {
  std::string name;
  std::string ip;
  uint32_t prefix_bits = 0;  // This is the length of its subnet's prefix.
  Rate speed;                // The speed is 0 where the driver does not say.

  // Whether a container runtime or hypervisor made the interface, so other hosts cannot reach it.
  bool is_container_bridge() const;
};

// Returns an entry for each address of each interface that is up, IPv4 first. None is link-local.
std::vector<Interface> LocalInterfaces();

// Returns the interface with this name, or the first within this CIDR range.
absl::StatusOr<Interface> FindInterface(const std::vector<Interface>& interfaces,
                                        std::string_view name_or_cidr);

std::string HostName();

}  // namespace banyan::net
