#include "scheduler/topology/topology_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "scheduler/topology/hostlist.h"
#include "scheduler/topology/input_file.h"

namespace banyan {
namespace {

// A value, with the line to blame for it. An empty value has no position of its own.
struct Field {
  YAML::Node value;
  int line = 0;
};

using Fields = std::map<std::string, Field>;

Field Locate(const YAML::Node& value, int fallback_line) {
  return {value, value.IsNull() ? fallback_line : value.Mark().line + 1};
}

// The items of a list. A single value stands for a list of one, and no value for an empty one.
std::vector<Field> Items(const Field& field) {
  if (field.value.IsNull()) return {};
  if (!field.value.IsSequence()) return {field};
  std::vector<Field> items;
  for (const YAML::Node& item : field.value) items.push_back(Locate(item, field.line));
  return items;
}

class Reader {
 public:
  explicit Reader(std::string_view file_name) : file_name_(Printable(file_name)) {}

  absl::StatusOr<Topology> Read(std::string_view text) && {
    BANYAN_ASSIGN_OR_RETURN(const Field document, Parse(text));
    BANYAN_ASSIGN_OR_RETURN(
        Fields fields, Mapping(document, "a topology", {"switches", "hosts", "relays", "links"}));
    for (const Field& item : Items(fields["switches"])) {
      BANYAN_RETURN_IF_ERROR(Declare(item, NodeKind::kSwitch));
    }
    const std::vector<Field> hosts = Items(fields["hosts"]);
    if (hosts.empty()) return Error(fields["hosts"].line, "'hosts' must name at least one host");
    for (const Field& item : hosts) BANYAN_RETURN_IF_ERROR(Declare(item, NodeKind::kHost));
    for (const Field& item : Items(fields["relays"])) BANYAN_RETURN_IF_ERROR(ReadRelays(item));
    const std::vector<Field> links = Items(fields["links"]);
    if (links.empty() && topology_.nodes().size() > 1) {
      return Error(fields["links"].line, "'links' must list at least one link");
    }
    for (const Field& item : links) BANYAN_RETURN_IF_ERROR(ReadLinks(item));
    return std::move(topology_);
  }

 private:
  template <typename... Parts>
  absl::Status Error(int line, const Parts&... parts) const {
    return Invalid(file_name_, ":", std::max(line, 1), ": ", parts...);
  }

  absl::Status At(const Field& field, const absl::Status& status) const {
    return status.ok() ? status : Error(field.line, status.message());
  }

  absl::StatusOr<Field> Parse(std::string_view text) const {
    std::string lines(text);
    // YAML lets a lone carriage return end a line, but the library does not.
    if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');
    std::vector<YAML::Node> documents;
    try {
      documents = YAML::LoadAll(lines);
    } catch (const YAML::Exception& error) {
      const bool in_flow = error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW ||
                           error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW;
      return Error(error.mark.line + 1, "this is not valid YAML: ", Printable(error.msg),
                   in_flow ? "; close every bracket, and quote hostlists: [\"gpu[0-7]\"]" : "");
    }
    std::optional<Field> only;
    for (const YAML::Node& document : documents) {
      if (document.IsNull()) continue;
      if (only) return Error(document.Mark().line + 1, "a second YAML document starts here");
      only.emplace(Locate(document, 1));
    }
    if (!only) return Error(1, "the file is empty; it needs 'switches', 'hosts' and 'links'");
    return *only;
  }

  // Has an entry for each of `keys`, with no value where the file gives none.
  absl::StatusOr<Fields> Mapping(const Field& field, std::string_view what,
                                 const std::vector<std::string>& keys) const {
    const std::string known = absl::StrJoin(keys, ", ");
    if (!field.value.IsMap()) return Error(field.line, what, " is a mapping with the keys ", known);
    Fields fields;
    for (const auto& entry : field.value) {
      const int line = Locate(entry.first, field.line).line;
      const std::string& key = entry.first.Scalar();
      if (std::ranges::find(keys, key) == keys.end()) {
        return Error(line, "unknown key ", Quoted(key), "; ", what, " has the keys ", known);
      }
      if (!fields.emplace(key, Locate(entry.second, line)).second) {
        return Error(line, "the key ", Quoted(key), " appears twice");
      }
      if (entry.second.IsNull() && key != "relays" && key != "switches") {
        return Error(line, "the key ", Quoted(key), " has no value");
      }
    }
    for (const std::string& key : keys) fields.try_emplace(key, Field{YAML::Node(), field.line});
    return fields;
  }

  template <typename T>
  absl::StatusOr<T> Scalar(const Field& field, std::string_view what,
                           absl::StatusOr<T> (*parse)(std::string_view)) const {
    if (!field.value.IsScalar()) return Error(field.line, "expected ", what);
    absl::StatusOr<T> result = parse(field.value.Scalar());
    if (!result.ok()) return At(field, result.status());
    return result;
  }

  absl::StatusOr<std::vector<std::string>> Names(const Field& field) const {
    return Scalar(field, "a name or a hostlist, such as \"gpu[00-07]\"", ExpandHostlist);
  }

  absl::Status Declare(const Field& field, NodeKind kind) {
    BANYAN_ASSIGN_OR_RETURN(std::vector<std::string> names, Names(field));
    for (std::string& name : names) {
      BANYAN_RETURN_IF_ERROR(At(field, topology_.AddNode(std::move(name), kind).status()));
    }
    return absl::OkStatus();
  }

  // The declared nodes that a hostlist, or a list of them, names.
  absl::StatusOr<std::vector<NodeId>> Nodes(const Field& field) const {
    std::vector<NodeId> nodes;
    for (const Field& item : Items(field)) {
      BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> names, Names(item));
      for (const std::string& name : names) {
        const std::optional<NodeId> node = topology_.FindNode(name);
        if (!node) return Error(item.line, Quoted(name), " is in neither 'switches' nor 'hosts'");
        nodes.push_back(*node);
      }
      if (nodes.size() > kMaxNodes) {
        return Error(item.line, "the list names more than the limit of ", kMaxNodes, " nodes");
      }
    }
    if (nodes.empty()) return Error(field.line, "expected a name or a hostlist");
    return nodes;
  }

  absl::Status ReadRelays(const Field& field) {
    std::optional<Rate> cap;
    std::vector<NodeId> nodes;
    if (field.value.IsMap()) {
      BANYAN_ASSIGN_OR_RETURN(Fields fields, Mapping(field, "a relay", {"nodes", "throughput"}));
      BANYAN_ASSIGN_OR_RETURN(nodes, Nodes(fields["nodes"]));
      if (!fields["throughput"].value.IsNull()) {
        BANYAN_ASSIGN_OR_RETURN(cap, Scalar(fields["throughput"], "a rate", ParseRate));
      }
    } else {
      BANYAN_ASSIGN_OR_RETURN(nodes, Nodes(field));
    }
    for (const NodeId node : nodes) {
      BANYAN_RETURN_IF_ERROR(At(field, topology_.ExpectRelay(node, cap)));
    }
    return absl::OkStatus();
  }

  // Everything about a link but its ends.
  absl::StatusOr<Link> ReadProperties(Fields& fields) const {
    Link link;
    BANYAN_ASSIGN_OR_RETURN(link.rate,
                            Scalar(fields["rate"], "a 'rate', such as 100Gbps", ParseRate));
    double fraction = 1;
    if (!fields["bookable"].value.IsNull()) {
      BANYAN_ASSIGN_OR_RETURN(fraction, Scalar(fields["bookable"], "a fraction", ParseBookable));
    }
    link.bookable = link.rate * fraction;
    if (!fields["state"].value.IsNull()) {
      BANYAN_ASSIGN_OR_RETURN(link.state,
                              Scalar(fields["state"], "up, down or drained", ParseLinkState));
    }
    return link;
  }

  absl::Status ReadLinks(const Field& field) {
    BANYAN_ASSIGN_OR_RETURN(Fields fields,
                            Mapping(field, "a link", {"between", "rate", "bookable", "state"}));
    const std::vector<Field> ends = Items(fields["between"]);
    if (ends.size() != 2) {
      return Error(fields["between"].line, "'between' must have two sides, and has ", ends.size(),
                   "; quote a side that has commas: [\"gpu0,gpu1\", leaf0]");
    }
    BANYAN_ASSIGN_OR_RETURN(const std::vector<NodeId> left, Nodes(ends[0]));
    BANYAN_ASSIGN_OR_RETURN(const std::vector<NodeId> right, Nodes(ends[1]));
    BANYAN_ASSIGN_OR_RETURN(Link link, ReadProperties(fields));
    link_count_ += left.size() * right.size();
    if (link_count_ > kMaxLinks) {
      return Error(field.line, "joining ", Counted(left.size(), "node"), " to ", right.size(),
                   " passes the limit of ", kMaxLinks, " links");
    }
    for (const NodeId a : left) {
      for (const NodeId b : right) {
        link.a = a;
        link.b = b;
        BANYAN_RETURN_IF_ERROR(At(field, topology_.AddLink(link)));
      }
    }
    return absl::OkStatus();
  }

  std::string file_name_;
  Topology topology_;
  size_t link_count_ = 0;  // Counts parallel links apart, so that it bounds the work of reading.
};

}  // namespace

absl::StatusOr<Topology> LoadTopology(const std::string& path) {
  BANYAN_ASSIGN_OR_RETURN(const std::string text, ReadInputFile(path));
  return ParseTopology(text, path);
}

absl::StatusOr<Topology> ParseTopology(std::string_view text, std::string_view file_name) {
  return Reader(file_name).Read(text);
}

absl::StatusOr<double> ParseBookable(std::string_view text) {
  std::string_view number = absl::StripAsciiWhitespace(text);
  const double whole = absl::ConsumeSuffix(&number, "%") ? 100 : 1;
  double part = 0;
  if (absl::SimpleAtod(number, &part) && part > 0 && part <= whole) return part / whole;
  return Invalid("the bookable fraction ", Quoted(text),
                 " must be above 0 and at most 1, such as 0.8 or 80%");
}

}  // namespace banyan
