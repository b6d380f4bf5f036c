#include "planning/discovery/network_map.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/tiers.h"

namespace banyan::planning {
namespace {

constexpr double kWorthRaising = 1.12;
constexpr size_t kMaxDisagreements = 16;

std::string Listed(std::vector<std::string> hosts) {
  return Quoted(SortedHostlist(std::move(hosts)));
}

// A TopologyBuilder adds switches, under names that no host has.
class TopologyBuilder {
 public:
  explicit TopologyBuilder(Topology& topology) : topology_(topology) {}

  NodeId Switch(const std::string& stem, bool numbered = true) {
    std::string name = numbered ? absl::StrCat(stem, counts_[stem]++) : stem;
    while (topology_.FindNode(name)) name += "_";
    return topology_.AddNode(std::move(name), NodeKind::kSwitch).value();
  }
  void Join(std::span<const NodeId> below, std::span<const NodeId> above, Rate sum) {
    const Rate rate = sum / static_cast<double>(below.size() * above.size());
    for (const NodeId a : below) {
      for (const NodeId b : above) CHECK_OK(topology_.AddLink({a, b, rate, rate}));
    }
  }

 private:
  Topology& topology_;
  std::map<std::string, int> counts_;
};

// A Top is a set of switches that hang off the core, with the summed rate of their links to it.
struct Top {
  std::vector<NodeId> switches;
  Rate uplink;
};

void AddRegion(const NetworkMap::Region& region, std::span<const uint32_t> hosts,
               const Topology& topology, TopologyBuilder& builder, std::vector<Top>& tops) {
  const auto& [shape, rates, exact] = *region.findings;
  std::map<uint32_t, NodeId> racks;
  for (const uint32_t host : hosts) {
    const auto [rack, added] = racks.try_emplace(shape.rack_of[host]);
    if (added) rack->second = builder.Switch("rack");
    builder.Join(std::array{topology.FindNode(region.hosts[host]).value_or(0)}, {&rack->second, 1},
                 rates.hosts[host].rate);
  }
  if (racks.size() == 1)
    return tops.push_back({{racks.begin()->second}, rates.racks[racks.begin()->first].rate});
  std::map<uint32_t, std::vector<NodeId>> spines;
  for (const auto& [rack, node] : racks) {
    std::vector<NodeId>& above = spines[shape.pod_of[rack]];
    while (above.size() < std::max(shape.paths, 1U)) above.push_back(builder.Switch("spine"));
    builder.Join({&node, 1}, above, rates.racks[rack].rate);
  }
  for (auto& [pod, switches] : spines) tops.push_back({std::move(switches), rates.pods[pod].rate});
}

std::string ShapeNote(const FabricShape& shape) {
  if (shape.evidence == FabricShape::Evidence::kNone)
    return "inferred: they share one switch, since neither hop counts nor bursts tell them apart";
  const std::string racks = Counted(shape.pod_of.size(), "rack");
  if (shape.evidence == FabricShape::Evidence::kContention)
    return absl::StrCat("inferred: ", racks, ", from bursts that slow each other, under one spine");
  const uint32_t pods = std::ranges::max(shape.pod_of) + 1;
  return absl::StrCat(
      "measured: ", racks, pods > 1 ? absl::StrCat(" in ", pods, " pods") : "", ", by hop counts",
      shape.paths > 0 ? absl::StrCat(", with ", Counted(shape.paths, "path"), " out of a rack")
                      : "");
}

// Describes the links of one tier: "measured: 200 Mbit/s for the links of 8 hosts".
void AddRateNotes(std::span<const FoundRate> rates, std::string_view links, std::string_view noun,
                  std::string_view assumption, std::vector<std::string>& notes) {
  std::vector<Rate> measured;
  for (const FoundRate& each : rates) {
    if (each.measured) measured.push_back(each.rate);
  }
  if (!measured.empty()) {
    const auto [least, most] = std::ranges::minmax(measured);
    notes.push_back(absl::StrCat("measured: ", least == most ? "" : FormatRate(least) + " to ",
                                 FormatRate(most), " for the ", links, " of ",
                                 Counted(measured.size(), noun)));
  }
  if (measured.size() < rates.size()) {
    notes.push_back(absl::StrCat("inferred: the ", links, " of ",
                                 Counted(rates.size() - measured.size(), noun), " ", assumption));
  }
}

}  // namespace

void NetworkMap::Add(Region region) {
  const auto shared = std::make_shared<const Region>(std::move(region));
  for (uint32_t index = 0; index < shared->hosts.size(); ++index)
    places_[shared->hosts[index]] = {shared, index};
}

const NetworkMap::Region* NetworkMap::RegionOf(std::span<const std::string> hosts) const {
  const Region* region = nullptr;
  for (const std::string& host : hosts) {
    const auto place = places_.find(host);
    if (place == places_.end() || (region != nullptr && region != place->second.region.get()))
      return nullptr;
    region = place->second.region.get();
  }
  return region;
}

std::set<std::string> NetworkMap::WithTheirRegions(std::set<std::string> hosts) const {
  std::set<const Region*> regions;
  for (const std::string& host : hosts) {
    if (const auto place = places_.find(host); place != places_.end())
      regions.insert(place->second.region.get());
  }
  for (const auto& [host, place] : places_) {
    if (regions.contains(place.region.get())) hosts.insert(host);
  }
  return hosts;
}

bool NetworkMap::IsImprovedBy(const Region& region) const {
  const Region* const known = RegionOf(region.hosts);
  if (!region.findings.ok()) return false;
  if (known == nullptr || !known->findings.ok()) return true;
  const Findings& now = *region.findings;
  const Findings& before = *known->findings;
  if (!before.exact) return now.exact;
  const auto rises = [](const FoundRate& from, const FoundRate& to) {
    return from.measured && to.rate > from.rate * kWorthRaising;
  };
  for (uint32_t host = 0; host < region.hosts.size(); ++host) {
    const uint32_t old = places_.at(region.hosts[host]).index;
    if (now.rates.hosts[host].seen > before.rates.hosts[old].rate * kWorthRaising) return true;
    if (!now.exact) continue;
    const uint32_t rack = now.shape.rack_of[host];
    const uint32_t old_rack = before.shape.rack_of[old];
    if (rises(before.rates.racks[old_rack], now.rates.racks[rack]) ||
        rises(before.rates.pods[before.shape.pod_of[old_rack]],
              now.rates.pods[now.shape.pod_of[rack]]))
      return true;
  }
  return false;
}

std::vector<NetworkMap::Part> NetworkMap::Parts() const {
  std::vector<Part> parts;
  absl::flat_hash_map<const Region*, size_t> numbers;
  for (const auto& [name, place] : places_) {
    const auto [number, added] = numbers.try_emplace(place.region.get(), parts.size());
    if (added) parts.push_back({place.region.get(), {}});
    parts[number->second].second.push_back(place.index);
  }
  for (auto& [region, hosts] : parts) std::ranges::sort(hosts);
  return parts;
}

LearnedTopology NetworkMap::ToTopology() const {
  std::vector<Part> parts = Parts();
  std::erase_if(parts, [](const Part& part) { return !part.first->findings.ok(); });
  LearnedTopology learned;
  for (uint32_t number = 0; number < parts.size(); ++number) {
    const auto& [region, hosts] = parts[number];
    for (const uint32_t host : hosts) {
      CHECK_OK(learned.topology.AddNode(region->hosts[host], NodeKind::kHost));
      learned.hosts[region->hosts[host]] = {number, region->findings->exact};
    }
  }
  TopologyBuilder builder(learned.topology);
  std::vector<Top> tops;
  for (const auto& [region, hosts] : parts)
    AddRegion(*region, hosts, learned.topology, builder, tops);
  if (tops.size() > 1) {
    const NodeId core = builder.Switch("core", false);
    for (const Top& top : tops) builder.Join(top.switches, {&core, 1}, top.uplink);
  }
  return learned;
}

std::vector<std::string> NetworkMap::Notes() const {
  std::vector<std::string> all;
  const std::vector<Part> parts = Parts();
  for (const auto& [region, hosts] : parts) {
    std::vector<std::string> names;
    for (const uint32_t host : hosts) names.push_back(region->hosts[host]);
    if (!region->findings.ok()) {
      all.push_back(absl::StrCat("nothing was learned of ", Listed(names), ": ",
                                 region->findings.status().message()));
      continue;
    }
    const auto& [shape, rates, exact] = *region->findings;
    all.push_back(absl::StrCat(
        "probed ", Listed(names), ", whose jobs are ",
        exact ? "paced to the rates found" : "not paced, since the bursts gave only rough rates"));
    all.push_back(ShapeNote(shape));
    AddRateNotes(rates.hosts, "links", "host", "have at least their cards' speed", all);
    constexpr std::string_view kUnfilled = "are no limit, since no burst filled them";
    if (rates.racks.size() > 1) AddRateNotes(rates.racks, "uplinks", "rack", kUnfilled, all);
    if (rates.pods.size() > 1) AddRateNotes(rates.pods, "uplinks", "pod", kUnfilled, all);
  }
  if (parts.size() > 1)
    all.emplace_back("inferred: hosts that were not probed together meet at one core switch");
  return all;
}

// A host with several links is left out, since a trace takes only one of them.
std::vector<std::string> Disagreements(const Topology& file, const NetworkMap::Region& region) {
  if (!region.findings.ok() || region.findings->shape.evidence != FabricShape::Evidence::kHopCounts)
    return {};
  const Neighbours neighbours = NeighboursIn(file);
  std::map<NodeId, std::map<uint32_t, std::vector<std::string>>> by_switch;
  for (uint32_t host = 0; host < region.hosts.size(); ++host) {
    const std::optional<NodeId> node = file.FindNode(region.hosts[host]);
    if (!node || neighbours[*node].size() != 1) continue;
    by_switch[neighbours[*node].front()][region.findings->shape.rack_of[host]].push_back(
        region.hosts[host]);
  }
  std::vector<std::string> sentences;
  for (const auto& [node, racks] : by_switch) {
    const auto largest =
        std::ranges::max_element(racks, {}, [](const auto& rack) { return rack.second.size(); });
    for (const auto& [rack, hosts] : racks) {
      if (rack == largest->first || sentences.size() == kMaxDisagreements) continue;
      sentences.push_back(absl::StrCat("the topology file has ", Listed(hosts), " and ",
                                       Listed(largest->second), " on ", Quoted(file.name(node)),
                                       ", but hop counts put them into different racks"));
    }
  }
  return sentences;
}

}  // namespace banyan::planning
