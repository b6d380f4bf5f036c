// Reads `kubectl get nodes`, where a label for each tier names a node's switch in it.
#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/collect.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/inventory.h"

namespace banyan::planning {
namespace {

using Machine = Inventory::Machine;

constexpr size_t kMaxTiers = 8;
constexpr std::string_view kZone = "topology.kubernetes.io/zone";

// Returns how far above the hosts a word in a label's key puts the label's switch.
std::optional<int> HeightOf(std::string_view key) {
  constexpr auto kWords = std::to_array<std::pair<std::string_view, int>>({{"superspine", 3},
                                                                           {"core", 3},
                                                                           {"datacenter", 3},
                                                                           {"spine", 2},
                                                                           {"island", 2},
                                                                           {"aggregation", 2},
                                                                           {"block", 1},
                                                                           {"row", 1},
                                                                           {"pod", 1},
                                                                           {"subblock", 0},
                                                                           {"leaf", 0},
                                                                           {"tor", 0},
                                                                           {"rack", 0},
                                                                           {"switch", 0}});
  // Such labels describe a machine's parts, as in nvidia.com/gpu.core.
  if (absl::StrContains(key, "feature") || key.starts_with("nvidia.com/") ||
      key.starts_with("node-role."))
    return std::nullopt;
  // Tiers count from the hosts, and AWS's layers toward them.
  if (const int number = key.empty() ? -1 : key.back() - '0'; number >= 0 && number <= 9) {
    if (key.substr(0, key.size() - 1).ends_with("tier-")) return number;
    if (key.substr(0, key.size() - 1).ends_with("layer-")) return -number;
  }
  const std::set<std::string> words = absl::StrSplit(
      absl::AsciiStrToLower(key.substr(key.rfind('/') + 1)), absl::ByAnyChar("-_.0123456789"));
  for (const auto& [word, height] : kWords) {
    if (words.contains(std::string(word))) return height;
  }
  return std::nullopt;
}

// Among labels of one height, the one with more values is the lower.
absl::StatusOr<std::vector<std::string>> ChooseLabels(const std::vector<Machine>& machines,
                                                      std::vector<std::string> given,
                                                      TopologyDraft& draft) {
  std::map<std::string_view, std::set<std::string_view>> values;
  for (const Machine& machine : machines) {
    for (const auto& [key, value] : machine.labels) values[key].insert(value);
  }
  std::vector<std::string_view> keys;
  std::vector<std::tuple<int, int64_t, std::string_view>> tiers;
  for (const auto& [key, seen] : values) {
    if (seen.size() > 1 && seen.size() < machines.size()) keys.push_back(key);
    if (const std::optional<int> height = HeightOf(key); height && !seen.contains("true"))
      tiers.emplace_back(*height, -std::ssize(seen), key);
  }
  const std::string advice =
      keys.empty() ? "" : "; those that group the nodes are " + Quoted(absl::StrJoin(keys, ", "));
  for (const std::string& key : given) {
    if (!values.contains(key)) return Invalid("no node has the label ", Quoted(key), advice);
  }
  if (given.empty()) {
    std::ranges::sort(tiers);
    for (const auto& tier : tiers) given.emplace_back(std::get<2>(tier));
    if (values[kZone].size() > 1) given.emplace_back(kZone);
  }
  if (given.size() > kMaxTiers)
    return Invalid("name at most ", kMaxTiers,
                   " labels with --labels, from the hosts' own switches upward");
  draft.Note(given.empty() ? "read Kubernetes nodes, and found no label that names a switch; "
                             "--labels says which do" +
                                 advice
                           : "read Kubernetes nodes, as with --labels " +
                                 Printable(absl::StrJoin(given, ",")));
  return given;
}

// A Path lists a machine's switches from the top down, each with its tier.
using Path = std::vector<std::pair<size_t, std::string_view>>;

Path PathOf(const Machine& machine, const std::vector<std::string>& labels) {
  Path path;
  for (size_t tier = labels.size(); tier-- > 0;) {
    const auto label = machine.labels.find(labels[tier]);
    if (label != machine.labels.end() && !label->second.empty())
      path.emplace_back(tier, label->second);
  }
  return path;
}

// A value is its switch's name, unless it means several, as "1" may in every row and tier.
absl::StatusOr<std::map<Path, NodeId>> AddSwitches(const std::vector<Path>& paths,
                                                   TopologyDraft& draft) {
  std::map<Path, NodeId> switches;
  absl::flat_hash_map<std::string_view, int> meanings;
  for (Path path : paths) {
    for (; !path.empty() && switches.emplace(path, 0).second; path.pop_back())
      ++meanings[path.back().second];
  }
  std::set<std::string> taken;
  std::vector<std::string> qualified;
  for (auto& [path, node] : switches) {
    std::string name(path.back().second);
    if (meanings[name] > 1) {
      name = absl::StrJoin(path, "-", [](std::string* out, auto step) { *out += step.second; });
      qualified.push_back(name);
    }
    while (!taken.insert(name).second) name += "_";
    node = draft.Switch(name);
    if (path.size() > 1)
      BANYAN_RETURN_IF_ERROR(draft.Join(node, switches.at({path.begin(), path.end() - 1})));
  }
  draft.Note("took one value in different places for different switches", "name", qualified);
  return switches;
}

}  // namespace

absl::Status AddKubernetesNodes(const std::vector<Machine>& machines,
                                std::vector<std::string> given, TopologyDraft& draft) {
  if (machines.empty() || std::ranges::any_of(machines, &std::string::empty, &Machine::name)) {
    return Invalid(
        "expected 'items' with names, as `kubectl get nodes` prints them, or 'Instances', as `aws "
        "ec2 describe-instance-topology` does");
  }
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> labels,
                          ChooseLabels(machines, std::move(given), draft));
  const std::vector<Path> paths =
      Collect(machines, [&](const Machine& machine) { return PathOf(machine, labels); });
  BANYAN_ASSIGN_OR_RETURN(const auto switches, AddSwitches(paths, draft));
  const auto is_top = [](const auto& entry) { return entry.first.size() == 1; };
  const bool one_top = std::ranges::count_if(switches, is_top) == 1;
  std::vector<std::string> unlabelled;
  std::vector<std::string> control_plane;
  std::set<std::string_view> seen;
  for (size_t index = 0; index < machines.size(); ++index) {
    const auto& [name, own] = machines[index];
    if (!seen.insert(name).second) return Invalid("the node ", Quoted(name), " appears twice");
    if (!paths[index].empty()) {
      BANYAN_RETURN_IF_ERROR(draft.Join(draft.Host(name), switches.at(paths[index])));
    } else if (own.contains("node-role.kubernetes.io/control-plane") && !labels.empty()) {
      control_plane.push_back(name);
    } else {
      // A pod may land on this node, and would otherwise be refused.
      unlabelled.push_back(name);
      const NodeId above = one_top ? switches.begin()->second : draft.Switch("unlabelled");
      BANYAN_RETURN_IF_ERROR(draft.Join(draft.Host(name), above));
    }
  }
  draft.Note(one_top ? "put nodes with no such label under the top switch"
                     : "put nodes with no such label under the switch 'unlabelled'",
             "node", std::move(unlabelled));
  draft.Note("left out the control plane", "node", std::move(control_plane));
  return absl::OkStatus();
}

}  // namespace banyan::planning
