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

enum class Format {
  kUnknown,
  kSlurmConf,
  kSlurmYaml,
  kIbnetdiscover,
  kIbnetdiscoverPorts,
  kIblinkinfo,
  kDot,
  kJsonInventory,
  kYamlInventory,
  kContainerlab,
  kHostfile
};

Format FormatOfLine(std::string_view line) {
  const std::string lower = absl::AsciiStrToLower(line.substr(0, 200));
  const std::vector<std::string_view> words =
      absl::StrSplit(lower, absl::ByAnyChar(" \t{\""), absl::SkipEmpty());
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return absl::StrContains(lower, part); });
  };
  const std::string_view first = words.empty() ? "" : words.front();
  if (line.starts_with('{')) return Format::kJsonInventory;
  if (first == "apiversion:" || first == "items:" || first == "instances:")
    return Format::kYamlInventory;
  if (first == "topology:") return Format::kContainerlab;
  if (has({"] ==("})) return Format::kIblinkinfo;
  if ((first == "sw" || first == "ca") && words.size() > 3 && words[3].starts_with("0x"))
    return Format::kIbnetdiscoverPorts;
  if (first == "graph" || first == "digraph" || first == "strict" ||
      has({" -- ", "\"--\"", "graph {", "graph \""})) {
    return Format::kDot;
  }
  if (first.starts_with("switchname") || first.starts_with("blockname") ||
      has({"nodes=", "switches="})) {
    return Format::kSlurmConf;
  }
  if (first == "-" && has({"topology:", "tree:", "block:", "cluster_default:", "flat:"}))
    return Format::kSlurmYaml;
  if ((first == "switch" || first == "ca") && has({"\"s-", "\"h-"})) return Format::kIbnetdiscover;
  return Format::kUnknown;
}

// The first line that belongs to one format alone decides. A host's name could start any of them.
Format Recognise(const std::string& text) {
  std::optional<bool> starts_with_host;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) continue;
    if (const Format format = FormatOfLine(line); format != Format::kUnknown) return format;
    if (!starts_with_host) starts_with_host = HostlistIn(line).has_value();
  }
  return starts_with_host.value_or(false) ? Format::kHostfile : Format::kUnknown;
}

absl::Status ReadInventory(const Source& source, bool json, const ImportOptions& options,
                           TopologyDraft& draft) {
  BANYAN_ASSIGN_OR_RETURN(const Inventory inventory, ParseInventory(source, json));
  return WithContext(inventory.instances.empty() || !options.labels.empty()
                         ? AddKubernetesNodes(inventory.machines, options.labels, draft)
                         : AddEc2Instances(inventory, draft),
                     Printable(source.name));
}

absl::Status Read(const Source& source, const ImportOptions& options, TopologyDraft& draft) {
  const Format format = Recognise(source.text);
  if (!options.labels.empty() && format != Format::kJsonInventory &&
      format != Format::kYamlInventory)
    return source.Error(1, "--labels is for the output of `kubectl get nodes`");
  switch (format) {
    case Format::kSlurmConf:
      return ReadSlurmConf(source, draft);
    case Format::kSlurmYaml:
      return ReadSlurmYaml(source, draft);
    case Format::kIbnetdiscover:
      return ReadIbnetdiscover(source, draft);
    case Format::kIbnetdiscoverPorts:
      return ReadIbnetdiscoverPorts(source, draft);
    case Format::kIblinkinfo:
      return ReadIblinkinfo(source, draft);
    case Format::kDot:
      return ReadDot(source, draft);
    case Format::kJsonInventory:
    case Format::kYamlInventory:
      return ReadInventory(source, format == Format::kJsonInventory, options, draft);
    case Format::kContainerlab:
      return ReadContainerlab(source, draft);
    case Format::kHostfile:
      return ReadHostfile(source, draft);
    case Format::kUnknown:
      break;
  }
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
  BANYAN_RETURN_IF_ERROR(Read({text, file_name}, options, draft));
  absl::StatusOr<Imported> imported = std::move(draft).Finish(options);
  if (!imported.ok()) return WithContext(imported.status(), Printable(file_name));
  return imported;
}

}  // namespace banyan::planning
