#include "net/rdma/ports.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "net/wire/dial_target.h"

namespace banyan::net {
namespace {

namespace fs = std::filesystem;

// Returns an empty string where the file cannot be read.
std::string FirstLine(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::vector<fs::path> Entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

// A RoCE GID is an IPv6 address, or an IPv4 address mapped to one.
void AddRoceGid(const fs::path& folder, uint32_t index, const in6_addr& gid, RdmaPort& port) {
  const std::string type = FirstLine(folder / "gid_attrs/types" / std::to_string(index));
  if (type.empty()) return;
  std::array<char, INET6_ADDRSTRLEN> ip{};
  const bool v4 = IN6_IS_ADDR_V4MAPPED(&gid);
  inet_ntop(v4 ? AF_INET : AF_INET6, &gid.s6_addr[v4 ? 12 : 0], ip.data(), ip.size());
  port.roce_v2 |= type == "RoCE v2";
  const bool link_local = IN6_IS_ADDR_LINKLOCAL(&gid) || InRange(ip.data(), "169.254.0.0", 16);
  port.gids.push_back({index, ip.data(), type == "RoCE v2" && !link_local});
}

void AddInfinibandGid(uint32_t index, const in6_addr& gid, RdmaPort& port) {
  // An entry that is not in use has the subnet's prefix and no GUID.
  if (std::all_of(&gid.s6_addr[8], std::end(gid.s6_addr), std::logical_not())) return;
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, &gid, text.data(), text.size());
  port.gids.push_back({index, text.data(), true});
}

// Two ports that are both limited members of a partition cannot talk.
uint16_t FirstFullPartition(const fs::path& folder) {
  for (uint16_t index = 0; index < 128; ++index) {
    uint32_t key = 0;
    if (!absl::SimpleHexAtoi(FirstLine(folder / "pkeys" / std::to_string(index)), &key)) break;
    if (key > 0x8000) return index;
  }
  return 0;
}

RdmaPort ReadPort(const fs::path& device, const fs::path& folder) {
  RdmaPort port{.device = device.filename(),
                .infiniband = FirstLine(folder / "link_layer") == "InfiniBand",
                .active = FirstLine(folder / "state").ends_with(" ACTIVE")};
  if (!absl::SimpleAtoi(folder.filename().native(), &port.number)) port.active = false;
  std::error_code in_software;
  port.pci_address = fs::read_symlink(device / "device", in_software).filename();
  port.card = fs::read_symlink(device / "device/physfn", in_software).filename();
  if (port.card.empty()) port.card = port.pci_address.empty() ? port.device : port.pci_address;
  if (port.infiniband) port.partition = FirstFullPartition(folder);
  const std::string rate = FirstLine(folder / "rate");
  if (double gbps = 0; absl::SimpleAtod(rate.substr(0, rate.find(' ')), &gbps)) {
    port.rate = Rate::Gbps(gbps);
  }
  for (const fs::path& entry : Entries(folder / "gids")) {
    const std::string text = FirstLine(entry);
    uint32_t index = 0;
    in6_addr gid{};
    if (!absl::SimpleAtoi(entry.filename().native(), &index) ||
        inet_pton(AF_INET6, text.c_str(), &gid) != 1 || IN6_IS_ADDR_UNSPECIFIED(&gid)) {
      continue;
    }
    port.infiniband ? AddInfinibandGid(index, gid, port) : AddRoceGid(folder, index, gid, port);
  }
  std::ranges::stable_sort(port.gids, {}, &RdmaPort::Gid::index);
  return port;
}

std::string WhyNoGid(const RdmaPort& port, std::optional<uint32_t> wanted) {
  if (wanted) {
    return absl::StrCat("has no routable GID of this host's at index ", *wanted,
                        "; leave --rdma-gid out to have one chosen");
  }
  if (port.infiniband) return "has no GID; check the subnet manager, and a virtual function's GUID";
  if (!port.roce_v2)
    return "shows no GID of RoCE v2; iWARP, EFA and RoCE v1 are not supported, and a container "
           "needs the card's interface";
  const auto routable = std::ranges::find_if(port.gids, &RdmaPort::Gid::routable);
  if (routable == port.gids.end()) {
    return "has no routable RoCE v2 GID; give its Ethernet interface an IP address";
  }
  return absl::StrCat("has the address ", routable->ip,
                      ", which no interface here has; give a container the card's interface or "
                      "the host's network");
}

// Returns the working ports that `name` stands for. An empty name stands for all.
absl::StatusOr<std::vector<ChosenPort>> Usable(const std::vector<RdmaPort>& ports,
                                               const std::string& name, std::optional<uint32_t> gid,
                                               const std::vector<Interface>& interfaces) {
  std::vector<ChosenPort> usable;
  std::vector<std::string> faults;
  for (const RdmaPort& port : ports) {
    if (!name.empty() && name != port.device && name != port.name()) continue;
    if (absl::StatusOr<ChosenPort> chosen = ChooseGid(port, gid, interfaces); chosen.ok()) {
      usable.push_back(*std::move(chosen));
    } else {
      faults.emplace_back(chosen.status().message());
    }
  }
  if (!usable.empty()) return usable;
  if (!faults.empty()) return absl::FailedPreconditionError(absl::StrJoin(faults, ". "));
  return absl::NotFoundError(absl::StrCat(
      "--rdma-devices names ", Quoted(name), ", and this host has ",
      absl::StrJoin(ports, ", ", [](std::string* out, const auto& port) { *out += port.name(); })));
}

Rate Fastest(const std::vector<ChosenPort>& ports) {
  Rate fastest;
  for (const ChosenPort& each : ports) fastest = std::max(fastest, each.port.rate);
  return fastest;
}

using Socket = std::pair<std::string, uint32_t>;  // A Socket is one physical port, with one cable.

// Returns the rate whose ports carry the most together, and in a tie the higher one.
Rate BestRate(const std::vector<ChosenPort>& ports) {
  std::map<Rate, std::set<Socket>> sockets;
  for (const ChosenPort& each : ports)
    sockets[each.port.rate].emplace(each.port.card, each.port.number);
  return std::ranges::max_element(
             sockets, {},
             [](const auto& of_rate) {
               const auto& [rate, all] = of_rate;
               return std::pair(rate.bits_per_second() * static_cast<double>(all.size()), rate);
             })
      ->first;
}

void NumberSlot(const std::vector<RdmaPort>& ports, ChosenPort& chosen) {
  std::set<Socket> sockets;
  for (const RdmaPort& port : ports) {
    if (port.infiniband == chosen.port.infiniband) sockets.emplace(port.card, port.number);
  }
  chosen.slot =
      std::distance(sockets.begin(), sockets.find({chosen.port.card, chosen.port.number}));
  chosen.slots = sockets.size();
}

}  // namespace

std::string RdmaPort::name() const { return absl::StrCat(device, ":", number); }

std::vector<RdmaPort> SurveyPorts(const fs::path& classes) {
  std::vector<RdmaPort> ports;
  for (const fs::path& device : Entries(classes / "infiniband")) {
    for (const fs::path& folder : Entries(device / "ports"))
      ports.push_back(ReadPort(device, folder));
  }
  std::ranges::stable_sort(ports, {}, &RdmaPort::pci_address);
  return ports;
}

absl::StatusOr<ChosenPort> ChooseGid(const RdmaPort& port, std::optional<uint32_t> wanted,
                                     const std::vector<Interface>& interfaces) {
  if (!port.active) {
    return absl::FailedPreconditionError(absl::StrCat(
        port.name(), " is not active; check its cable",
        port.infiniband ? " and the subnet manager" : ", and that its interface is up"));
  }
  for (const RdmaPort::Gid& gid : port.gids) {
    if (port.infiniband && gid.index == wanted.value_or(gid.index))
      return ChosenPort{port, gid.index, {.ip = gid.ip, .prefix_bits = 64}};
  }
  for (const Interface& interface : interfaces) {
    for (const RdmaPort::Gid& gid : port.gids) {
      if (gid.routable && gid.ip == interface.ip && gid.index == wanted.value_or(gid.index)) {
        return ChosenPort{port, gid.index, interface};
      }
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(port.name(), " ", WhyNoGid(port, wanted)));
}

absl::StatusOr<std::vector<ChosenPort>> ChoosePorts(const std::vector<RdmaPort>& ports,
                                                    const RdmaOptions& options,
                                                    const std::vector<Interface>& interfaces) {
  if (ports.empty()) return absl::NotFoundError("this host has no RDMA device");
  std::vector<ChosenPort> chosen;
  for (const std::string& name : options.devices) {
    BANYAN_ASSIGN_OR_RETURN(const std::vector<ChosenPort> named,
                            Usable(ports, name, options.gid, interfaces));
    for (const ChosenPort& each : named) {
      const auto same = [&](const ChosenPort& other) {
        return other.port.name() == each.port.name();
      };
      if (std::ranges::none_of(chosen, same)) chosen.push_back(each);
    }
  }
  for (size_t index = 0; index < chosen.size(); ++index) {
    chosen[index].slot = index;
    chosen[index].slots = chosen.size();
  }
  if (chosen.empty()) {
    BANYAN_ASSIGN_OR_RETURN(chosen, Usable(ports, "", options.gid, interfaces));
    // The others usually serve the management or the storage network.
    const Rate best = BestRate(chosen);
    std::erase_if(chosen, [&](const ChosenPort& each) { return each.port.rate != best; });
    for (ChosenPort& each : chosen) NumberSlot(ports, each);
  }
  chosen.resize(std::min<size_t>(chosen.size(), kMaxFlows));
  return chosen;
}

std::vector<std::string> DescribeFasterPorts(const std::vector<RdmaPort>& ports,
                                             const std::vector<ChosenPort>& chosen,
                                             const RdmaOptions& options,
                                             const std::vector<Interface>& interfaces) {
  std::vector<std::string> sentences;
  const Rate fastest = Fastest(chosen);
  for (const RdmaPort& port : ports) {
    if (port.rate <= fastest) continue;
    const absl::Status usable = ChooseGid(port, options.gid, interfaces).status();
    // One of the first choice has failed to open, with a message of its own.
    if (usable.ok() && options.devices.empty() &&
        port.rate == Fastest(ChoosePorts(ports, options, interfaces).value()))
      continue;
    sentences.push_back(absl::StrCat(
        "RDMA takes ports of ", FormatRate(fastest), ", and not one of ", FormatRate(port.rate),
        ": ",
        usable.ok() ? "name " + port.name() + " in --rdma-devices to use it" : usable.message()));
  }
  return sentences;
}

}  // namespace banyan::net
