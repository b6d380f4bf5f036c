#include <ranges>
#include <utility>

#include "absl/strings/strip.h"
#include "cli/fabric/output.h"
#include "cli/fabric/plan_report.h"

namespace banyan::cli {
namespace {

Json Bps(Rate rate) {
  return rate < planning::kUnlimited ? Rounded(rate.bits_per_second()) : Json();
}

Json Seconds(std::optional<absl::Duration> time) {
  if (!time || *time == absl::InfiniteDuration()) return nullptr;
  return Rounded(absl::ToDoubleSeconds(*time));
}

// Writes `head` with one more key, whose list `write_item` fills. A plan can hold millions of hops,
// so it is never all in memory as JSON.
template <typename Items, typename WriteItem>
void WriteWithList(Json head, const char* key, const Items& items, WriteItem write_item,
                   std::ostream& out) {
  constexpr std::string_view kEnd = "]}";
  head[key] = Json::array();
  out << absl::StripSuffix(JsonLine(head), kEnd);
  const char* separator = "\n";
  for (const auto& item : items) {
    out << std::exchange(separator, ",\n");
    write_item(item);
  }
  out << kEnd;
}

Json TreeJson(const planning::Topology& topology, const planning::Tree& tree) {
  Json hops = Json::array();
  for (const planning::Vertex& child : tree.vertices | std::views::drop(1))
    hops.push_back(PrintableList(
        {topology.name(tree.vertices[child.parent].node), topology.name(child.node)}));
  return {{"rate_bps", Bps(tree.rate)}, {"hops", std::move(hops)}};
}

void WriteGrant(const planning::Network& network, const Outcome& outcome, std::ostream& out) {
  if (!outcome.plan.ok()) {
    out << JsonLine({{"granted_bps", 0},
                     {"trees", Json::array()},
                     {"reason", Printable(outcome.plan.status().message())}});
    return;
  }
  Json head = {
      {"granted_bps", Bps(outcome.rate)},
      {"bound_bps", Bps(outcome.bound)},
      {"bottleneck",
       outcome.bottleneck ? Json(Printable(network.Describe(*outcome.bottleneck))) : Json()},
      {"payload_bytes", outcome.payload_bytes},
      {"round_s", Seconds(outcome.round)},
      {"unicast_round_s", Seconds(outcome.unicast_round)},
      {"ring_round_s", Seconds(outcome.ring_round)},
      {"shares", Json::array()}};
  for (const double share : outcome.plan->shares) head["shares"].push_back(Rounded(share));
  const auto write_tree = [&](const planning::Tree& tree) {
    out << JsonLine(TreeJson(network.topology(), tree));
  };
  WriteWithList(std::move(head), "trees", outcome.plan->trees, write_tree, out);
}

}  // namespace

void WriteJson(const PlanReport& report, std::ostream& out) {
  const planning::Network& network = *report.network;
  Json loads = Json::array();
  for (planning::ResourceId link = 0; network.IsLink(link); ++link) {
    if (report.booked[link] <= Rate()) continue;
    const auto [from, to] = network.Ends(link);
    loads.push_back({{"from", Printable(from)},
                     {"to", Printable(to)},
                     {"booked_bps", Bps(report.booked[link])},
                     {"capacity_bps", Bps(network.capacities()[link])}});
  }
  const auto write_grant = [&](const Outcome& outcome) { WriteGrant(network, outcome, out); };
  WriteWithList({{"loads", std::move(loads)}}, "grants", report.outcomes, write_grant, out);
  out << "\n";
}

}  // namespace banyan::cli
