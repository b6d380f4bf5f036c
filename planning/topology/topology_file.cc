#include "planning/topology/topology_file.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"
#include "planning/topology/yaml_file.h"

namespace banyan::planning {
namespace {

// Parses a fraction such as "0.8" or "80%", which must be above 0 and at most 1.
absl::StatusOr<double> ParseBookable(std::string_view text) {
  std::string_view number = absl::StripAsciiWhitespace(text);
  const double whole = absl::ConsumeSuffix(&number, "%") ? 100 : 1;
  double part = 0;
  if (absl::SimpleAtod(number, &part) && part > 0 && part <= whole) return part / whole;
  return Invalid("the bookable fraction ", Quoted(text),
                 " must be above 0 and at most 1, such as 0.8 or 80%");
}

class Reader : private YamlFile {
 public:
  using YamlFile::YamlFile;

  absl::StatusOr<Topology> Read(const std::string& text) && {
    BANYAN_ASSIGN_OR_RETURN(const Field document, Parse(text));
    if (document.value.IsNull())
      return Error(1, "the file is empty; it needs 'switches', 'hosts' and 'links'");
    if (!document.value.IsMap()) {
      return Error(document.line,
                   "a topology is a mapping with the keys switches, hosts, relays, links; "
                   "`banyan topology import` converts other formats");
    }
    BANYAN_ASSIGN_OR_RETURN(
        Fields fields, Mapping(document, "a topology", {"switches", "hosts", "relays", "links"},
                               {"switches", "relays"}));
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
  absl::Status Declare(const Field& field, NodeKind kind) {
    BANYAN_ASSIGN_OR_RETURN(std::vector<std::string> names, Names(field));
    for (std::string& name : names) {
      BANYAN_RETURN_IF_ERROR(At(field, topology_.AddNode(std::move(name), kind).status()));
    }
    return absl::OkStatus();
  }

  // Returns the declared nodes that a hostlist, or a list of them, names.
  absl::StatusOr<std::vector<NodeId>> Nodes(const Field& field) const {
    std::vector<NodeId> nodes;
    for (const Field& item : field.value.IsNull() ? std::vector{field} : Items(field)) {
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

  // Reads everything about a link but its ends.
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

  Topology topology_;
  size_t link_count_ = 0;  // Parallel links each count, so that the count bounds the reading.
};

}  // namespace

absl::StatusOr<Topology> LoadTopology(const std::string& path) {
  BANYAN_ASSIGN_OR_RETURN(const std::string text, ReadInputFile(path));
  return ParseTopology(text, path);
}

absl::StatusOr<Topology> ParseTopology(std::string_view text, std::string_view file_name) {
  BANYAN_ASSIGN_OR_RETURN(const std::string decoded, DecodeText(text, file_name));
  return Reader(file_name).Read(decoded);
}

}  // namespace banyan::planning
