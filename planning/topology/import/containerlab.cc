// Reads containerlab's NAME.clab.yml: nodes that each have a kind, and links between interfaces.
#include <map>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/formats.h"
#include "planning/topology/import/parts.h"
#include "planning/topology/yaml_file.h"

namespace banyan::planning {
namespace {

// Returns null if `node` is no mapping or lacks the key. yaml-cpp leaves merge keys to its caller,
// and ValueOf follows only one level of them, since an anchor may hold itself.
YAML::Node ValueOf(const YAML::Node& node, const std::string& key) {
  if (!node.IsMap()) return {};
  if (const YAML::Node value = node[key]) return value;
  const YAML::Node merged = node["<<"];
  for (const YamlFile::Field& base : YamlFile::Items({merged ? merged : YAML::Node()})) {
    if (base.value.IsMap() && base.value[key]) return base.value[key];
  }
  return {};
}

// A node takes what it lacks from its group, then from its kind, and then from the defaults.
std::string SettingOf(const YAML::Node& topology, const YAML::Node& node, const std::string& key) {
  const YAML::Node group = ValueOf(ValueOf(topology, "groups"), ValueOf(node, "group").Scalar());
  const YAML::Node kind =
      key == "kind" ? YAML::Node()
                    : ValueOf(ValueOf(topology, "kinds"), SettingOf(topology, node, "kind"));
  for (const YAML::Node& holder : {node, group, kind, ValueOf(topology, "defaults")}) {
    if (const YAML::Node value = ValueOf(holder, key); value.IsScalar()) return value.Scalar();
  }
  return "";
}

// Kinds that are not plain machines are network operating systems, or bridges.
bool IsSwitch(const YAML::Node& topology, const std::string& name, const YAML::Node& node) {
  const std::string kind = SettingOf(topology, node, "kind");
  for (const char* machine : {"", "linux", "host", "ext-container", "generic_vm", "k8s-kind"}) {
    if (kind != machine) continue;
    const std::optional<Part> named = PartOf(name);
    const std::optional<Part> part = named ? named : PartOf(ValueOf(node, "group").Scalar());
    return part ? part == Part::kSwitch
                : absl::StrContains(SettingOf(topology, node, "image"), "frr");
  }
  return true;
}

// An endpoint is "node:interface", or a mapping with both.
std::string NodeAt(const YAML::Node& endpoint) {
  if (endpoint.IsMap()) return ValueOf(endpoint, "node").Scalar();
  return endpoint.Scalar().substr(0, endpoint.Scalar().find(':'));
}

}  // namespace

absl::Status ReadContainerlab(const Source& source, TopologyDraft& draft) {
  const YamlFile file(source.name);
  BANYAN_ASSIGN_OR_RETURN(const YamlFile::Field root, file.Parse(source.text));
  const YAML::Node topology = ValueOf(root.value, "topology");
  const YAML::Node listed = ValueOf(topology, "nodes");
  if (!listed.IsMap())
    return source.Error(1, "expected 'nodes' under 'topology', as containerlab's files have");
  draft.Note("read containerlab's topology");
  std::map<std::string, NodeId> nodes;
  std::vector<std::string> hosts;
  for (const auto& entry : listed) {
    const std::string name = entry.first.Scalar();
    const bool is_switch = IsSwitch(topology, name, entry.second);
    if (!nodes.emplace(name, is_switch ? draft.Switch(name) : draft.Host(name)).second)
      return file.Error(entry.first.Mark().line + 1, Quoted(name), " is defined twice");
    if (!is_switch) hosts.push_back(name);
  }
  draft.Note("took for hosts, by their kinds and names", "node", std::move(hosts));
  size_t outward = 0;
  for (const YamlFile::Field& link : YamlFile::Items({ValueOf(topology, "links")})) {
    const auto endpoints = YamlFile::Items({ValueOf(link.value, "endpoints")});
    if (endpoints.size() != 2 && ValueOf(link.value, "endpoint").IsNull())
      return file.Error(link.line, "expected a link with two 'endpoints'");
    std::vector<NodeId> ends;
    for (const YamlFile::Field& endpoint : endpoints) {
      const std::string name = NodeAt(endpoint.value);
      if (const auto node = nodes.find(name); node != nodes.end()) {
        ends.push_back(node->second);
      } else if (name != "host" && name != "mgmt-net" && name != "macvlan") {
        return file.Error(endpoint.line, "the node ", Quoted(name), " is not defined");
      }
    }
    if (ends.size() == 2 && ends[0] != ends[1]) {
      BANYAN_RETURN_IF_ERROR(file.At(link, draft.Join(ends[0], ends[1])));
    } else {
      ++outward;
    }
  }
  if (outward > 0)
    draft.Note(absl::StrCat("left out ", Counted(outward, "link"), " that join no two nodes"));
  return absl::OkStatus();
}

}  // namespace banyan::planning
