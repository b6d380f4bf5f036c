// Reads Slurm's switches or blocks from topology.conf, topology.yaml or the output of scontrol.
#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/import/formats.h"
#include "planning/topology/yaml_file.h"

namespace banyan::planning {
namespace {

// An Entry is a switch or a block, with its members as hostlists.
struct Entry {
  size_t line = 0;
  std::string name;
  std::string switches;
  std::string nodes;
};

class Tree {
 public:
  Tree(const Source& source, TopologyDraft& draft) : source_(source), draft_(draft) {}

  absl::Status Build(const std::vector<Entry>& entries) {
    for (const Entry& entry : entries) {
      if (entry.name.empty()) return source_.Error(entry.line, "a switch or block has no name");
      if (!defined_.insert(entry.name).second)
        return source_.Error(entry.line, Quoted(entry.name), " is defined twice");
      draft_.Switch(entry.name);
    }
    // Leaves come first, because scontrol repeats their nodes at every switch above them.
    for (const bool leaves : {true, false}) {
      for (const Entry& entry : entries) {
        if (entry.switches.empty() != leaves) continue;
        if (const absl::Status status = Attach(entry); !status.ok())
          return source_.Error(entry.line, status.message());
      }
    }
    draft_.Note("kept both links of nodes that are under two switches", "node",
                {dual_homed_.begin(), dual_homed_.end()});
    return absl::OkStatus();
  }

 private:
  // Returns each member once.
  absl::StatusOr<std::vector<std::string>> Members(std::string_view hostlist) {
    absl::ConsumeSuffix(&hostlist, ",");
    if (hostlist == "ALL") return Invalid("only Slurm knows ALL; import `scontrol show topology`");
    if (hostlist.empty()) return std::vector<std::string>();
    BANYAN_ASSIGN_OR_RETURN(std::vector<std::string> names, ExpandHostlist(hostlist));
    expanded_ += names.size();
    if (expanded_ > kMaxLinks) return Invalid("the lists pass the limit of ", kMaxLinks, " names");
    absl::flat_hash_set<std::string> seen;
    std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
    return names;
  }

  absl::Status Attach(const Entry& entry) {
    const NodeId parent = draft_.Switch(entry.name);
    BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> switches, Members(entry.switches));
    for (const std::string& name : switches) {
      if (!defined_.contains(name)) return Invalid("the switch ", Quoted(name), " is not defined");
      BANYAN_RETURN_IF_ERROR(draft_.Join(draft_.Switch(name), parent));
    }
    BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> nodes, Members(entry.nodes));
    for (const std::string& name : nodes) {
      if (!attached_.insert(name).second) {
        if (!switches.empty()) continue;
        dual_homed_.insert(name);
      }
      BANYAN_RETURN_IF_ERROR(draft_.Join(draft_.Host(name), parent));
    }
    return absl::OkStatus();
  }

  const Source& source_;
  TopologyDraft& draft_;
  absl::flat_hash_set<std::string> defined_;
  absl::flat_hash_set<std::string> attached_;
  absl::flat_hash_set<std::string> dual_homed_;
  size_t expanded_ = 0;
};

constexpr std::string_view kBlockNote =
    "took each block for one switch; Slurm's blocks say nothing of the network between them";

using Pairs = std::map<std::string_view, std::string>;

// Reads Key=Value pairs, with spaces allowed around the sign, and quotes around the value.
absl::StatusOr<Pairs> ReadPairs(std::string_view line) {
  constexpr auto kKeys = std::to_array<std::string_view>(
      {"SwitchName", "Switches", "Nodes", "LinkSpeed", "Level", "BlockName", "BlockSizes",
       "BlockSize", "BlockIndex", "AggregatedBlock"});
  Pairs pairs;
  while (!(line = absl::StripLeadingAsciiWhitespace(line)).empty()) {
    const std::string_view word = line.substr(0, line.find_first_of("= \t"));
    if (absl::EqualsIgnoreCase(word, "include"))
      return Invalid("Include is not followed; import the output of `scontrol show topology`");
    line = absl::StripLeadingAsciiWhitespace(line.substr(word.size()));
    if (!absl::ConsumePrefix(&line, "="))
      return Invalid("expected Key=Value at ", Quoted(word), "; a list cannot have spaces");
    BANYAN_ASSIGN_OR_RETURN(const std::string_view key, MatchKey(word, kKeys, "Slurm's topology"));
    const std::string_view next = absl::StripLeadingAsciiWhitespace(line);
    const bool quoted = next.starts_with('"');
    std::string_view value =
        quoted ? next.substr(1, next.find('"', 1) - 1) : next.substr(0, next.find_first_of(" \t"));
    if (!quoted && next.size() < line.size() && absl::StrContains(value, '=')) value = "";
    line = next.substr(std::min(next.size(), value.size() + (quoted ? 2 : 0)));
    if (!pairs.emplace(key, value == "(null)" ? "" : value).second)
      return Invalid("the key ", Quoted(key), " appears twice");
  }
  return pairs;
}

absl::StatusOr<std::string> Text(std::string_view text) { return std::string(text); }

class YamlReader : private YamlFile {
 public:
  YamlReader(const Source& source, TopologyDraft& draft)
      : YamlFile(source.name), source_(source), draft_(draft) {}

  absl::Status Read() {
    BANYAN_ASSIGN_OR_RETURN(const Field document, Parse(source_.text));
    std::vector<Fields> usable;
    std::vector<std::string> others;
    for (const Field& item : Items(document)) {
      const Keys kinds = {"topology", "cluster_default", "tree", "block", "flat",
                          "ring",     "torus3d"};
      BANYAN_ASSIGN_OR_RETURN(Fields fields, Mapping(item, "a topology", kinds, kinds));
      others.push_back(fields["topology"].value.Scalar());
      if (Has(fields["tree"]) || Has(fields["block"])) usable.push_back(std::move(fields));
    }
    if (usable.empty()) return Error(document.line, "no topology here is a tree or has blocks");
    // A tree is the network. Blocks are often NVLink domains.
    Fields& chosen = *std::ranges::max_element(usable, {}, [](const Fields& fields) {
      return std::pair(Has(fields.at("tree")), fields.at("cluster_default").value.as<bool>(false));
    });
    const std::string& name = chosen["topology"].value.Scalar();
    draft_.Note(absl::StrCat("read the topology ", Quoted(name), " of Slurm's topology.yaml"));
    std::erase(others, name);
    draft_.Note("left out the other topologies", "name", std::move(others));
    return Has(chosen["tree"]) ? ReadTree(chosen["tree"]) : ReadBlocks(chosen["block"]);
  }

 private:
  static bool Has(const Field& field) { return field.value.size() > 0; }

  absl::StatusOr<std::string> Joined(const Field& field) const {
    std::string joined;
    for (const Field& item : Items(field)) {
      BANYAN_ASSIGN_OR_RETURN(const std::string text, Scalar(item, "a name or a hostlist", Text));
      absl::StrAppend(&joined, joined.empty() ? "" : ",", text);
    }
    return joined;
  }

  // The first of `keys` is the entry's name.
  absl::Status ReadEntries(const Field& list, std::string_view what, const Keys& keys) {
    std::vector<Entry> entries;
    for (const Field& item : Items(list)) {
      BANYAN_ASSIGN_OR_RETURN(Fields fields, Mapping(item, what, keys, {"children", "nodes"}));
      Entry& entry = entries.emplace_back(item.line);
      BANYAN_ASSIGN_OR_RETURN(entry.name, Joined(fields[keys.front()]));
      BANYAN_ASSIGN_OR_RETURN(entry.switches, Joined(fields["children"]));
      BANYAN_ASSIGN_OR_RETURN(entry.nodes, Joined(fields["nodes"]));
    }
    return Tree(source_, draft_).Build(entries);
  }

  absl::Status ReadTree(const Field& field) {
    BANYAN_ASSIGN_OR_RETURN(Fields fields, Mapping(field, "a tree", {"switches"}));
    return ReadEntries(fields["switches"], "a switch", {"switch", "children", "nodes"});
  }

  absl::Status ReadBlocks(const Field& field) {
    BANYAN_ASSIGN_OR_RETURN(Fields fields,
                            Mapping(field, "'block'", {"blocks", "block_sizes"}, {"block_sizes"}));
    draft_.Note(std::string(kBlockNote));
    return ReadEntries(fields["blocks"], "a block", {"block", "nodes"});
  }

  const Source& source_;
  TopologyDraft& draft_;
};

// Returns the statements without comments, and with lines that end in a backslash joined to the
// next. Each has its line number.
std::vector<std::pair<size_t, std::string>> Statements(const std::string& text) {
  std::vector<std::pair<size_t, std::string>> statements;
  size_t number = 0;
  bool continued = false;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripTrailingAsciiWhitespace(line.substr(0, line.find('#')));
    if (!continued && line.empty()) continue;
    if (!continued) statements.emplace_back(number, "");
    continued = absl::ConsumeSuffix(&line, "\\");
    std::string& statement = statements.back().second;
    statement += statement.ends_with(',') ? absl::StripLeadingAsciiWhitespace(line) : line;
  }
  return statements;
}

}  // namespace

absl::Status ReadSlurmConf(const Source& source, TopologyDraft& draft) {
  std::vector<Entry> entries;
  bool blocks = false;
  bool speeds = false;
  for (const auto& [line, statement] : Statements(source.text)) {
    absl::StatusOr<Pairs> read = ReadPairs(statement);
    if (!read.ok()) return source.Error(line, read.status().message());
    Pairs& pairs = *read;
    const bool block = pairs.contains("BlockName");
    if (block || pairs.contains("SwitchName")) {
      blocks |= block;
      speeds |= pairs.contains("LinkSpeed");
      entries.push_back(
          {line, pairs[block ? "BlockName" : "SwitchName"], pairs["Switches"], pairs["Nodes"]});
    } else if (!pairs.empty() && !pairs.contains("BlockSizes") &&
               !pairs.contains("AggregatedBlock")) {
      return source.Error(line, "the line has neither SwitchName nor BlockName");
    }
  }
  draft.Note("read Slurm's topology");
  if (blocks) draft.Note(std::string(kBlockNote));
  if (speeds) draft.Note("left out LinkSpeed, which has no unit");
  return Tree(source, draft).Build(entries);
}

absl::Status ReadSlurmYaml(const Source& source, TopologyDraft& draft) {
  return YamlReader(source, draft).Read();
}

}  // namespace banyan::planning
