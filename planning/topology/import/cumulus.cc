// Reads Cumulus's topology.dot: a cabling plan, with its management network and its placeholders.
#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/dot_graph.h"
#include "planning/topology/import/parts.h"

namespace banyan::planning {
namespace {

// Classifies each node by its function, or else by ports that only switches have, or else by name.
std::map<std::string_view, Part> Classify(const DotGraph& graph, TopologyDraft& draft) {
  std::set<std::string_view> with_switch_ports;
  for (const DotGraph::Edge& edge : graph.edges) {
    for (const DotGraph::End* end : {&edge.a, &edge.b}) {
      const std::string port = absl::AsciiStrToLower(end->port);
      if (port.starts_with("swp") || port.starts_with("ethernet") || absl::StrContains(port, '/'))
        with_switch_ports.insert(end->node);
    }
  }
  std::map<std::string_view, Part> parts;
  std::map<Part, std::vector<std::string>> guessed;
  std::map<Part, std::vector<std::string>> all;
  for (const auto& [name, function] : graph.functions) {
    const std::optional<Part> given =
        absl::EqualsIgnoreCase(function, "fake") ? Part::kFake : PartOf(function);
    const std::optional<Part> named = PartOf(name);
    const Part part = given == Part::kFake               ? Part::kFake
                      : named == Part::kManagement       ? Part::kManagement
                      : given                            ? *given
                      : with_switch_ports.contains(name) ? Part::kSwitch
                                                         : named.value_or(Part::kHost);
    parts[name] = part;
    all[part].push_back(name);
    if (!given) guessed[part].push_back(name);
  }
  draft.Note("left out the management network", "node", all[Part::kManagement]);
  draft.Note("left out placeholders", "node", all[Part::kFake]);
  draft.Note("took for switches, by their ports or names", "node", guessed[Part::kSwitch]);
  draft.Note("took for hosts, by their ports or names", "node", guessed[Part::kHost]);
  return parts;
}

}  // namespace

absl::Status ReadDot(const Source& source, TopologyDraft& draft) {
  BANYAN_ASSIGN_OR_RETURN(const DotGraph graph, ParseDot(source));
  draft.Note("read a topology.dot");
  const std::map<std::string_view, Part> parts = Classify(graph, draft);
  std::map<std::string_view, NodeId> nodes;
  for (const auto& [name, part] : parts) {
    if (part == Part::kHost) nodes[name] = draft.Host(name);
    if (part == Part::kSwitch) nodes[name] = draft.Switch(name);
  }
  const auto manages = [&](const DotGraph::End& end) {
    return end.port == "eth0" && parts.at(end.node) == Part::kSwitch;
  };
  std::set<std::pair<DotGraph::End, DotGraph::End>> seen;
  std::set<std::string> looped;
  std::set<std::string> managed;
  for (const auto& [a, b, line, speed] : graph.edges) {
    if (!nodes.contains(a.node) || !nodes.contains(b.node)) continue;
    if (a.node == b.node) {
      looped.insert(a.node);
    } else if (manages(a) || manages(b)) {
      managed.insert(manages(a) ? a.node : b.node);
    } else if (a.port.empty() || seen.insert(std::minmax(a, b)).second) {
      const absl::StatusOr<Rate> rate = ParseRate(speed);
      if (!speed.empty() && !rate.ok()) return source.Error(line, rate.status().message());
      const absl::Status joined =
          draft.Join(nodes[a.node], nodes[b.node], rate.ok() ? std::optional(*rate) : std::nullopt);
      if (!joined.ok()) return source.Error(line, joined.message());
    }
  }
  draft.Note("left out links from a node to itself", "node", {looped.begin(), looped.end()});
  draft.Note("left out links at a switch's management port, eth0", "node",
             {managed.begin(), managed.end()});
  return absl::OkStatus();
}

}  // namespace banyan::planning
