#include "planning/topology/import/import.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/formats.h"
#include "planning/topology/import/inventory.h"
#include "planning/topology/topology_file.h"

namespace banyan::planning {
namespace {

using FormatReader = absl::Status (*)(const Source&, TopologyDraft&);

absl::Status ReadInventory(const Source& source, bool json, TopologyDraft& draft) {
  BANYAN_ASSIGN_OR_RETURN(const Inventory inventory, ParseInventory(source, json));
  const std::vector<std::string>& labels = source.options.labels;
  return WithContext(inventory.instances.empty() || !labels.empty()
                         ? AddKubernetesNodes(inventory.machines, labels, draft)
                         : AddEc2Instances(inventory, draft),
                     Printable(source.name));
}

absl::Status ReadJsonInventory(const Source& source, TopologyDraft& draft) {
  return ReadInventory(source, true, draft);
}

absl::Status ReadYamlInventory(const Source& source, TopologyDraft& draft) {
  return ReadInventory(source, false, draft);
}

// Returns null unless the line belongs to one format alone.
FormatReader ReaderOfLine(std::string_view line) {
  const std::string lower = absl::AsciiStrToLower(line.substr(0, 200));
  const std::vector<std::string_view> words =
      absl::StrSplit(lower, absl::ByAnyChar(" \t{\""), absl::SkipEmpty());
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return absl::StrContains(lower, part); });
  };
  const std::string_view first = words.empty() ? "" : words.front();
  if (line.starts_with('{')) return ReadJsonInventory;
  if (first == "apiversion:" || first == "items:" || first == "instances:")
    return ReadYamlInventory;
  if (first == "topology:") return ReadContainerlab;
  if (has({"] ==("})) return ReadIblinkinfo;
  if ((first == "sw" || first == "ca") && words.size() > 3 && words[3].starts_with("0x"))
    return ReadIbnetdiscoverPorts;
  if (first == "graph" || first == "digraph" || first == "strict" ||
      has({" -- ", "\"--\"", "graph {", "graph \""})) {
    return ReadDot;
  }
  if (first.starts_with("switchname") || first.starts_with("blockname") ||
      has({"nodes=", "switches="})) {
    return ReadSlurmConf;
  }
  if (first == "-" && has({"topology:", "tree:", "block:", "cluster_default:", "flat:"}))
    return ReadSlurmYaml;
  if ((first == "switch" || first == "ca") && has({"\"s-", "\"h-"})) return ReadIbnetdiscover;
  return nullptr;
}

// The first line that belongs to one format alone decides. A host's name could start any of them.
FormatReader Recognise(const std::string& text) {
  std::optional<bool> starts_with_host;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
    if (const FormatReader reader = ReaderOfLine(line)) return reader;
    if (!starts_with_host) starts_with_host = HostlistIn(line).has_value();
  }
  return starts_with_host.value_or(false) ? ReadHostfile : nullptr;
}

absl::Status Read(const Source& source, TopologyDraft& draft) {
  const FormatReader reader = Recognise(source.text);
  if (!source.options.labels.empty() && reader != ReadJsonInventory && reader != ReadYamlInventory)
    return source.Error(1, "--labels is for the output of `kubectl get nodes`");
  if (reader != nullptr) return reader(source, draft);
  if (source.text.size() <= kMaxInputFileSize && ParseTopology(source.text, source.name).ok())
    return source.Error(1, "this is a topology file already; `banyan topology check` reads it");
  return source.Error(
      1,
      "this is none of the formats that are read: Slurm's topology.conf "
      "and topology.yaml, a topology.dot, containerlab's file, an MPI hostfile, a hostlist, and "
      "the output of `scontrol show topology`, `ibnetdiscover` plain or with -p, `iblinkinfo`, "
      "`kubectl get nodes` with -o json or yaml, and `aws ec2 describe-instance-topology` in JSON "
      "or YAML");
}

}  // namespace

absl::StatusOr<Imported> ImportTopology(std::string_view bytes, std::string_view file_name,
                                        const ImportOptions& options) {
  BANYAN_ASSIGN_OR_RETURN(const std::string text, DecodeText(bytes, file_name));
  TopologyDraft draft;
  BANYAN_RETURN_IF_ERROR(Read({text, file_name, options}, draft));
  return WithContext(std::move(draft).Finish(options), Printable(file_name));
}

}  // namespace banyan::planning
