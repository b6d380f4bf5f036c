#include "planning/topology/import/draft.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/file_lines.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/tiers.h"

namespace banyan::planning {
namespace {

constexpr Rate kDefaultRate = Rate::Gbps(100);
constexpr size_t kMaxStem = kMaxNameLength - 20;

std::string FitForHostlist(const std::string& name) {
  const std::string plain = Printable(name.size() > kMaxNameLength ? name.substr(0, 50) : name);
  if (plain.empty()) return "unnamed";
  return absl::StrReplaceAll(plain.size() > kMaxNameLength ? "unprintable" : plain,
                             {{" ", "_"}, {",", "_"}, {"[", "_"}, {"]", "_"}});
}

}  // namespace

NodeId TopologyDraft::Add(std::string_view name, NodeKind kind) {
  const auto [entry, added] = by_name_[static_cast<size_t>(kind)].try_emplace(name, nodes_.size());
  if (added) nodes_.push_back({.name = std::string(name), .kind = kind});
  return entry->second;
}

absl::Status TopologyDraft::Join(NodeId a, NodeId b, std::optional<Rate> rate) {
  if (a == b) return Invalid(Quoted(nodes_[a].name), " is joined to itself");
  // The limits leave room for one more switch, which may be added as the root.
  if (nodes_.size() >= kMaxNodes || cables_.size() + nodes_.size() >= kMaxLinks) {
    return Invalid("the network passes the limit of ", kMaxNodes, " nodes or ", kMaxLinks,
                   " links");
  }
  cables_.push_back({a, b, rate});
  return absl::OkStatus();
}

void TopologyDraft::Note(std::string_view note, std::string_view noun,
                         std::vector<std::string> names) {
  if (names.empty()) return;
  const std::string count = Counted(names.size(), noun);
  Note(absl::StrCat(note, ": ", count, ", ", Quoted(SortedHostlist(std::move(names)))));
}

std::vector<size_t> TopologyDraft::Levels() const {
  Neighbours neighbours(nodes_.size());
  for (const Cable& cable : cables_) {
    neighbours[cable.a].push_back(cable.b);
    neighbours[cable.b].push_back(cable.a);
  }
  std::vector<NodeId> hosts;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (!IsSwitch(node) && !neighbours[node].empty()) hosts.push_back(node);
  }
  return Distances(neighbours, std::move(hosts));
}

std::vector<NodeId> TopologyDraft::Pieces() const {
  std::vector<NodeId> pieces(nodes_.size());
  std::iota(pieces.begin(), pieces.end(), 0);
  const auto find = [&](NodeId node) {
    while (pieces[node] != node) node = pieces[node] = pieces[pieces[node]];
    return node;
  };
  for (const Cable& cable : cables_) {
    if (IsSwitch(cable.a) && IsSwitch(cable.b)) pieces[find(cable.a)] = find(cable.b);
  }
  for (NodeId node = 0; node < nodes_.size(); ++node) pieces[node] = find(node);
  return pieces;
}

// Separate rails need no root, so long as one of them reaches every host.
void TopologyDraft::JoinPieces() {
  const std::vector<NodeId> pieces = Pieces();
  std::map<NodeId, absl::flat_hash_set<NodeId>> hosts_of;
  absl::flat_hash_set<NodeId> hosts;
  for (const Cable& cable : cables_) {
    if (IsSwitch(cable.a) == IsSwitch(cable.b)) continue;
    const NodeId host = IsSwitch(cable.a) ? cable.b : cable.a;
    hosts.insert(host);
    hosts_of[pieces[host == cable.a ? cable.b : cable.a]].insert(host);
  }
  const auto whole = [&](const auto& piece) { return piece.second.size() == hosts.size(); };
  std::vector<std::string> switchless;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (!IsSwitch(node) && !hosts.contains(node)) switchless.push_back(nodes_[node].name);
  }
  Note("these have no link to a switch, and only switches route", "host", std::move(switchless));
  if (hosts.empty() || std::ranges::any_of(hosts_of, whole)) return;

  const std::vector<size_t> levels = Levels();
  // A switch with nothing under it is the farthest from the hosts, and yet no top.
  std::vector<size_t> links(nodes_.size());
  for (const Cable& cable : cables_) ++links[cable.a], ++links[cable.b];
  const auto may_be_top = [&](NodeId node) {
    return IsSwitch(node) && levels[node] != kUnreached && (levels[node] < 3 || links[node] > 1);
  };
  std::map<NodeId, size_t> heights;
  for (NodeId node = 0; node < pieces.size(); ++node) {
    if (may_be_top(node)) heights[pieces[node]] = std::max(heights[pieces[node]], levels[node]);
  }
  std::string name = "root";
  while (by_name_[0].contains(name) || by_name_[1].contains(name)) name += "_";
  const NodeId root = Switch(name);
  std::vector<std::string> tops;
  for (NodeId node = 0; node < pieces.size(); ++node) {
    if (!may_be_top(node) || levels[node] != heights[pieces[node]]) continue;
    cables_.push_back({node, root});
    tops.push_back(nodes_[node].name);
  }
  Note(absl::StrCat("added the switch ", Quoted(name), " above those that nothing joins"), "top",
       std::move(tops));
}

void TopologyDraft::FillInRates(const ImportOptions& options) {
  const Rate rate = options.rate.value_or(kDefaultRate);
  std::array<size_t, 2> counts{};
  for (Cable& cable : cables_) {
    if (cable.rate) continue;
    const bool uplink = IsSwitch(cable.a) && IsSwitch(cable.b);
    cable.rate = uplink ? options.uplink_rate.value_or(rate) : rate;
    ++counts[uplink ? 1 : 0];
  }
  if (counts[0] > 0) {
    Note(absl::StrCat("assumed ", FormatRate(rate), " for ", Counted(counts[0], "link"),
                      " of hosts", options.rate ? "" : "; --rate sets it"));
  }
  if (counts[1] > 0) {
    Note(absl::StrCat(
        "assumed ", FormatRate(options.uplink_rate.value_or(rate)), " for ",
        Counted(counts[1], "link"), " between switches",
        options.uplink_rate ? "" : "; jobs are paced to that, and --uplink-rate sets it"));
  }
  if (options.rate && counts[0] + counts[1] == 0) Note("--rate was not needed: every link has one");
  if (options.uplink_rate && counts[1] == 0) Note("--uplink-rate was not needed");
}

// Hosts come first, since their processes must find them by name.
void TopologyDraft::MendNames() {
  absl::flat_hash_set<std::string> taken;
  std::vector<std::string> changed;
  size_t clashes = 0;
  for (const NodeKind kind : {NodeKind::kHost, NodeKind::kSwitch}) {
    for (Node& node : nodes_) {
      if (node.kind != kind) continue;
      const std::string wish = FitForHostlist(node.name);
      std::string name = wish;
      while (!taken.insert(name).second)
        name = absl::StrCat(wish.size() > kMaxStem ? "node" : wish, "_", ++clashes);
      if (std::exchange(node.name, name) != name) changed.push_back(name);
    }
  }
  Note("renamed, since the name was taken or would not fit in a hostlist", "node",
       std::move(changed));
}

std::string TopologyDraft::Hostlist(const std::vector<NodeId>& nodes) const {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId node : nodes) names.push_back(nodes_[node].name);
  return SortedHostlist(std::move(names));
}

absl::StatusOr<std::string> TopologyDraft::Links() const {
  const std::vector<size_t> levels = Levels();
  Topology topology;
  for (const Node& node : nodes_)
    BANYAN_RETURN_IF_ERROR(topology.AddNode(node.name, node.kind).status());
  for (const auto& [a, b, rate] : cables_) {
    if (levels[a] == kUnreached) continue;
    BANYAN_RETURN_IF_ERROR(topology.AddLink({a, b, rate.value_or(Rate()), rate.value_or(Rate())}));
  }
  return LinkLines(topology);
}

absl::StatusOr<Imported> TopologyDraft::Finish(const ImportOptions& options) && {
  JoinPieces();
  FillInRates(options);
  MendNames();
  const std::vector<size_t> levels = Levels();
  std::vector<NodeId> hosts;
  std::vector<NodeId> switches;
  std::vector<std::string> apart;
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (levels[node] == kUnreached) {
      apart.push_back(nodes_[node].name);
    } else {
      (IsSwitch(node) ? switches : hosts).push_back(node);
    }
  }
  if (hosts.empty()) return Invalid("it has no host with a link");
  Note("left out, since no link leads from them to a host", "node", std::move(apart));
  Note(absl::StrCat("the result has ", switches.size(),
                    switches.size() == 1 ? " switch" : " switches", " and ",
                    Counted(hosts.size(), "host"), ", and no relays"));
  BANYAN_ASSIGN_OR_RETURN(const std::string links, Links());
  return Imported{
      absl::StrCat("switches: ", switches.empty() ? "[]" : YamlList({Hostlist(switches)}),
                   "\nhosts: ", YamlList({Hostlist(hosts)}), "\nrelays: []\nlinks:\n", links),
      std::move(notes_)};
}

}  // namespace banyan::planning
