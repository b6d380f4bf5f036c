#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/fabric/commands.h"
#include "cli/fabric/output.h"
#include "planning/planner/network.h"
#include "planning/planner/routes.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/import/import.h"
#include "planning/topology/input_file.h"
#include "planning/topology/spine_leaf.h"
#include "planning/topology/topology_file.h"

namespace banyan::cli {
namespace {

// Returns warnings about what is allowed, but is more often a slip than meant.
std::vector<std::string> Warnings(const planning::Network& network) {
  const planning::Topology& topology = network.topology();
  std::vector<std::string> unlinked;
  std::vector<std::string> apart;
  std::optional<planning::NodeId> first_host;
  for (planning::NodeId node = 0; node < topology.nodes().size(); ++node) {
    if (network.Arcs(node).empty()) {
      if (topology.nodes().size() > 1) unlinked.push_back(topology.name(node));
    } else if (!topology.IsSwitch(node)) {
      if (!first_host) first_host = node;
      if (!network.routes().Distance(node, *first_host)) apart.push_back(topology.name(node));
    }
  }
  std::vector<std::string> warnings;
  if (!unlinked.empty())
    warnings.push_back("no link is up at " + planning::CompressHostlist(unlinked));
  if (first_host && !apart.empty()) {
    warnings.push_back(absl::StrCat("no route joins ", topology.name(*first_host), " to ",
                                    planning::CompressHostlist(apart)));
  }
  return warnings;
}

void WriteSummaryJson(const planning::Network& network, std::ostream& out) {
  const planning::Topology& topology = network.topology();
  Json links = Json::array();
  for (const planning::Link& link : topology.links()) {
    links.push_back({{"between", PrintableList({topology.name(link.a), topology.name(link.b)})},
                     {"rate_bps", Rounded(link.rate.bits_per_second())},
                     {"bookable_bps", Rounded(link.bookable.bits_per_second())},
                     {"state", planning::LinkStateName(link.state)}});
  }
  out << JsonLine({{"switches", PrintableList(topology.SwitchNames())},
                   {"hosts", PrintableList(topology.HostNames())},
                   {"relays", PrintableList(topology.RelayNames())},
                   {"warnings", PrintableList(Warnings(network))},
                   {"links", std::move(links)}})
      << "\n";
}

void WriteSummaryText(const planning::Network& network, std::ostream& out) {
  const planning::Topology& topology = network.topology();
  const auto row = [&out](std::string_view label, size_t count, std::string_view detail) {
    out << absl::StrFormat("%-9s %6d%s%s\n", label, count, detail.empty() ? "" : "  ", detail);
  };
  for (const auto& [label, names] :
       {std::pair("Switches", topology.SwitchNames()), std::pair("Hosts", topology.HostNames()),
        std::pair("Relays", topology.RelayNames())}) {
    row(label, names.size(), planning::CompressHostlist(names));
  }
  std::map<std::tuple<Rate, Rate, planning::LinkState>, size_t, std::greater<>> kinds;
  for (const planning::Link& link : topology.links())
    ++kinds[{link.rate, link.bookable, link.state}];
  const char* label = "Links";
  for (const auto& [kind, count] : kinds) {
    const auto [rate, bookable, state] = kind;
    std::string detail = "of " + FormatRate(rate);
    if (bookable < rate) absl::StrAppend(&detail, ", ", FormatRate(bookable), " bookable");
    if (state != planning::LinkState::kUp)
      absl::StrAppend(&detail, ", ", planning::LinkStateName(state));
    row(std::exchange(label, ""), count, detail);
  }
  for (const std::string& warning : Warnings(network)) out << "Warning: " << warning << "\n";
}

absl::StatusOr<std::optional<Rate>> RateIfGiven(std::string_view flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  return WithContext(ParseRate(text), flag);
}

}  // namespace

absl::Status RunTopologyCheck(const TopologyCheckOptions& options, std::ostream& out) {
  BANYAN_ASSIGN_OR_RETURN(planning::Topology topology, planning::LoadTopology(options.file));
  const planning::Network network(std::move(topology));
  (options.json ? WriteSummaryJson : WriteSummaryText)(network, out);
  return absl::OkStatus();
}

absl::Status RunTopologyImport(const TopologyImportOptions& options, std::ostream& out,
                               std::ostream& notes) {
  planning::ImportOptions chosen{
      .labels = absl::StrSplit(options.labels, absl::ByAnyChar(", "), absl::SkipEmpty())};
  BANYAN_ASSIGN_OR_RETURN(chosen.rate, RateIfGiven("--rate", options.rate));
  BANYAN_ASSIGN_OR_RETURN(chosen.uplink_rate, RateIfGiven("--uplink-rate", options.uplink_rate));
  const std::string path = options.file == "-" ? "/dev/stdin" : options.file;
  BANYAN_ASSIGN_OR_RETURN(const std::string bytes,
                          planning::ReadInputFile(path, planning::kMaxImportFileSize));
  BANYAN_ASSIGN_OR_RETURN(const planning::Imported imported,
                          planning::ImportTopology(bytes, path, chosen));
  out << imported.file;
  for (const std::string& note : imported.notes) notes << "note: " << note << "\n";
  return absl::OkStatus();
}

absl::Status RunTopologySpineLeaf(const SpineLeafOptions& options, std::ostream& out) {
  const std::string& relays = options.relays;
  if (relays != "all" && relays != "spines" && relays != "leaves" && relays != "none") {
    return Invalid("--relays ", Quoted(relays), " is none of all, spines, leaves and none");
  }
  planning::SpineLeaf shape{.spines = options.spines,
                            .leaves = options.leaves,
                            .hosts_per_leaf = options.hosts_per_leaf,
                            .spare_hosts = options.spare_hosts,
                            .spine_relays = relays == "all" || relays == "spines",
                            .leaf_relays = relays == "all" || relays == "leaves"};
  BANYAN_ASSIGN_OR_RETURN(shape.host_rate, ParseRate(options.host_rate));
  BANYAN_ASSIGN_OR_RETURN(
      shape.spine_rate,
      ParseRate(options.spine_rate.empty() ? options.host_rate : options.spine_rate));
  BANYAN_ASSIGN_OR_RETURN(const std::string file, planning::SpineLeafFile(shape));
  out << file;
  return absl::OkStatus();
}

}  // namespace banyan::cli
