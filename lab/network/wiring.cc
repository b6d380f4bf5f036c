#include "lab/network/wiring.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "lab/network/names.h"
#include "planning/topology/tiers.h"

namespace banyan::lab {
namespace {

// A smaller burst splits the kernel's 64 KiB segments, which doubles the cost in CPU.
constexpr uint64_t kMinBurst = 128 * kKiB;
// A fast link must be able to catch up after a timer that fires this late.
constexpr double kBurstSeconds = 0.001;
constexpr uint64_t kBurstsInQueue = 8;
// No machine reaches this rate, and tc counts a queue's bytes in 32 bits.
constexpr Rate kMaxRate = Rate::Gbps(1000);

// All namespaces share one ARP table, which by default holds only 1,024 entries. With one hardware
// address everywhere, cables need no ARP, and carry no bytes but their users'.
constexpr std::string_view kSettings = "address 02:00:00:00:00:01 arp off";
// The filter comes after a relay's BPF program, which knows only the links' own interfaces.
constexpr int kDivertPriority = 1000;

std::string Cable(std::string_view name, std::string_view far_name, planning::NodeId far_node) {
  return absl::StrFormat("link add name %s %s type veth peer name %s %s netns %s\n", name,
                         kSettings, far_name, kSettings, NamespaceFile(far_node));
}

std::string Route(const planning::Topology& topology, planning::NodeId node,
                  const std::string& address, const std::vector<planning::LinkId>& links) {
  if (links.empty()) return absl::StrFormat("route replace unreachable %s/32\n", address);
  // Results would otherwise depend on the machine's default; bbr is about 9% slower here.
  std::string command =
      absl::StrFormat("route replace %s/32 src %s congctl cubic", address, DataAddress(node));
  for (const planning::LinkId id : links) {
    absl::StrAppendFormat(&command, " nexthop via %s dev %s onlink",
                          DataAddress(OtherEnd(topology.links()[id], node)), LinkInterface(id));
  }
  return command + "\n";
}

}  // namespace

std::string HubScript(const planning::Topology& topology) {
  std::string script = absl::StrFormat("link set lo up\naddress add %s/32 dev lo\n", kHubAddress);
  for (planning::NodeId node = 0; node < topology.nodes().size(); ++node) {
    const std::string port = absl::StrFormat("node%d", node);
    absl::StrAppendFormat(&script, "%slink set %s up\nroute add %s/32 dev %s src %s\n",
                          Cable(port, kControlInterface, node), port, ControlAddress(node), port,
                          kHubAddress);
  }
  return script;
}

std::vector<Card> CardsIn(const planning::Topology& topology) {
  const planning::Neighbours neighbours = planning::NeighboursIn(topology);
  std::vector<Card> cards;
  for (planning::LinkId id = 0; id < topology.links().size(); ++id) {
    const planning::Link& link = topology.links()[id];
    for (const planning::NodeId end : {link.a, link.b}) {
      if (!topology.IsSwitch(end) && neighbours[end].size() > 1)
        cards.push_back({id, end, CardAddress(id, end == link.a)});
    }
  }
  return cards;
}

std::string AddressesScript(const planning::Topology& topology, planning::NodeId node) {
  // Every kernel that can run a lab has veth, and not all have the dummy driver. The address has
  // the whole network's prefix because Open MPI pairs interfaces by subnet.
  std::string script = absl::StrFormat(
      "link add name %2$s type veth peer name %2$s-end\n"
      "address add %1$s/16 dev %2$s noprefixroute\n"
      "link set %2$s-end up\n"
      "link set %2$s up\n",
      DataAddress(node), kDataInterface);
  for (const Card& card : CardsIn(topology)) {
    if (card.host != node) continue;
    absl::StrAppendFormat(&script, "address add %s/32 dev %s\n", card.address,
                          LinkInterface(card.link));
  }
  return script;
}

std::string LinksScript(const planning::Topology& topology, planning::NodeId node) {
  std::string script =
      absl::StrFormat("link set lo up\naddress add %1$s/16 dev %2$s\nlink set %2$s up\n",
                      ControlAddress(node), kControlInterface);
  for (planning::LinkId id = 0; id < topology.links().size(); ++id) {
    const planning::Link& link = topology.links()[id];
    if (link.a != node && link.b != node) continue;
    if (const planning::NodeId far = OtherEnd(link, node); far > node) {
      script += Cable(LinkInterface(id), LinkInterface(id), far);
    }
    script += LinkStateScript(id, link.state != planning::LinkState::kDown);
  }
  return script;
}

// A card is reached through its own link, and where that is cut off, through any of its host's.
std::vector<std::string> RouteCommands(const planning::Topology& topology, planning::NodeId node,
                                       const ForwardingTable& table) {
  std::vector<std::string> commands;
  for (planning::NodeId to = 0; to < table.size(); ++to) {
    if (to != node) commands.push_back(Route(topology, node, DataAddress(to), table[to]));
  }
  for (const Card& card : CardsIn(topology)) {
    if (card.host == node) continue;
    const planning::Link& link = topology.links()[card.link];
    const planning::NodeId before = OtherEnd(link, card.host);
    std::vector<planning::LinkId> links = before == node              ? std::vector{card.link}
                                          : topology.IsSwitch(before) ? table[before]
                                                                      : table[card.host];
    if (links.empty() || link.state != planning::LinkState::kUp) links = table[card.host];
    commands.push_back(Route(topology, node, card.address, links));
  }
  return commands;
}

std::string LinkStateScript(planning::LinkId link, bool up) {
  return absl::StrFormat("link set %s %s\n", LinkInterface(link), up ? "up" : "down");
}

std::string ShapeScript(planning::LinkId link, Rate rate) {
  rate = std::min(rate, kMaxRate);
  const uint64_t burst =
      std::max(kMinBurst, static_cast<uint64_t>(rate.bytes_per_second() * kBurstSeconds));
  return absl::StrFormat("qdisc replace dev %s root tbf rate %.0fbit burst %d limit %d\n",
                         LinkInterface(link), rate.bits_per_second(), burst,
                         kBurstsInQueue * burst);
}

std::string TapScript(planning::LinkId link) {
  return absl::StrFormat("link set %s %s txqueuelen 10000 up\n", DelayInterface(link), kSettings);
}

std::string DivertScript(planning::LinkId link) {
  return absl::StrFormat(
      "qdisc replace dev %1$s clsact\n"
      "filter add dev %1$s ingress priority %2$d protocol ip u32 match u32 0 0 "
      "action mirred egress redirect dev %3$s\n",
      LinkInterface(link), kDivertPriority, DelayInterface(link));
}

std::string UndivertScript(planning::LinkId link) {
  return absl::StrFormat("filter delete dev %s ingress priority %d\n", LinkInterface(link),
                         kDivertPriority);
}

}  // namespace banyan::lab
