#include <utility>

#include "cli/fabric/output.h"
#include "cli/fabric/plan_report.h"

namespace banyan {
namespace {

std::string Bps(Rate rate) {
  return rate < kUnlimited ? JsonNumber(rate.bits_per_second()) : "null";
}

std::string Seconds(std::optional<absl::Duration> time) {
  if (!time || *time == absl::InfiniteDuration()) return "null";
  return JsonNumber(absl::ToDoubleSeconds(*time));
}

void WriteTree(const Topology& topology, const Tree& tree, std::ostream& out) {
  out << R"({"rate_bps": )" << Bps(tree.rate) << R"(, "hops": [)";
  for (size_t i = 1; i < tree.vertices.size(); ++i) {
    const Vertex& child = tree.vertices[i];
    out << (i > 1 ? ", [" : "[") << JsonString(topology.name(tree.vertices[child.parent].node))
        << ", " << JsonString(topology.name(child.node)) << "]";
  }
  out << "]}";
}

void WriteGrant(const Network& network, const Outcome& outcome, std::ostream& out) {
  if (!outcome.plan.ok()) {
    out << R"({"granted_bps": 0, "trees": [], "reason": )"
        << JsonString(outcome.plan.status().message()) << "}";
    return;
  }
  out << R"({"granted_bps": )" << Bps(outcome.rate) << R"(, "bound_bps": )" << Bps(outcome.bound)
      << R"(, "bottleneck": )"
      << (outcome.bottleneck ? JsonString(network.Describe(*outcome.bottleneck)) : "null")
      << R"(, "payload_bytes": )" << outcome.payload_bytes << R"(, "round_s": )"
      << Seconds(outcome.round) << R"(, "unicast_round_s": )" << Seconds(outcome.unicast_round)
      << R"(, "ring_round_s": )" << Seconds(outcome.ring_round) << R"(, "shares": [)";
  const char* separator = "";
  for (const double share : outcome.plan->shares) {
    out << std::exchange(separator, ", ") << JsonNumber(share);
  }
  out << R"(], "trees": [)";
  separator = "\n    ";
  for (const Tree& tree : outcome.plan->trees) {
    out << std::exchange(separator, ",\n    ");
    WriteTree(network.topology(), tree, out);
  }
  out << "]}";
}

}  // namespace

void WriteJson(const PlanReport& report, std::ostream& out) {
  const Network& network = *report.network;
  out << R"({"grants": [)";
  const char* separator = "\n  ";
  for (const Outcome& outcome : report.outcomes) {
    out << std::exchange(separator, ",\n  ");
    WriteGrant(network, outcome, out);
  }
  out << "],\n \"loads\": [";
  separator = "\n  ";
  for (ResourceId link = 0; network.IsLink(link); ++link) {
    if (report.booked[link] <= Rate()) continue;
    out << std::exchange(separator, ",\n  ") << R"({"from": )"
        << JsonString(network.topology().name(network.From(link))) << R"(, "to": )"
        << JsonString(network.topology().name(network.To(link))) << R"(, "booked_bps": )"
        << Bps(report.booked[link]) << R"(, "capacity_bps": )" << Bps(network.capacities()[link])
        << "}";
  }
  out << "]}\n";
}

}  // namespace banyan
