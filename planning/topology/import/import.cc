#include "planning/topology/import/import.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/import/formats.h"

namespace banyan::planning {
namespace {

enum class Format { kUnknown, kOwn, kSlurmConf, kSlurmYaml, kIbnetdiscover, kDot, kKubernetes };

Format FormatOfLine(std::string_view line) {
  const std::string lower = absl::AsciiStrToLower(line.substr(0, 200));
  const std::vector<std::string_view> words =
      absl::StrSplit(lower, absl::ByAnyChar(" \t{\""), absl::SkipEmpty());
  const auto has = [&](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return absl::StrContains(lower, part); });
  };
  const std::string_view first = words.empty() ? "" : words.front();
  if (line.starts_with('{')) return Format::kKubernetes;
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
  return first == "hosts:" || first == "links:" ? Format::kOwn : Format::kUnknown;
}

// The first line that belongs to one format alone decides.
Format Recognise(const std::string& text) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.starts_with('#') || line.starts_with("//")) continue;
    if (const Format format = FormatOfLine(line); format != Format::kUnknown) return format;
  }
  return Format::kUnknown;
}

absl::Status Read(const Source& source, const ImportOptions& options, TopologyDraft& draft) {
  const Format format = Recognise(source.text);
  if (!options.labels.empty() && format != Format::kKubernetes)
    return source.Error(1, "--labels is for the output of `kubectl get nodes -o json`");
  switch (format) {
    case Format::kSlurmConf:
      return ReadSlurmConf(source, draft);
    case Format::kSlurmYaml:
      return ReadSlurmYaml(source, draft);
    case Format::kIbnetdiscover:
      return ReadIbnetdiscover(source, draft);
    case Format::kDot:
      return ReadDot(source, draft);
    case Format::kKubernetes:
      return ReadKubernetesNodes(source, options.labels, draft);
    case Format::kOwn:
      return source.Error(1, "this is a topology file already; `banyan topology check` reads it");
    case Format::kUnknown:
      break;
  }
  return source.Error(
      1,
      "this is none of Slurm's topology.conf and topology.yaml, a topology.dot, and "
      "the output of `scontrol show topology`, `ibnetdiscover` or `kubectl get "
      "nodes -o json`");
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
