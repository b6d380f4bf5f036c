#include <utility>
#include <vector>

#include "base/routing.h"
#include "base/status.h"
#include "cli/fabric/commands.h"
#include "cli/fabric/output.h"
#include "cli/fabric/plan_report.h"
#include "cli/fabric/requests.h"
#include "planning/topology/input_file.h"
#include "planning/topology/topology_file.h"

namespace banyan::cli {
namespace {

absl::Status CheckUsage(const PlanOptions& options) {
  if (options.topology.empty()) return Invalid("give the topology file with --topology FILE");
  if (options.requests.empty()) {
    if (!options.source.empty() && !options.to.empty()) return absl::OkStatus();
    return Invalid("give either --requests FILE, or both --source HOST and --to HOSTLIST");
  }
  if (options.source.empty() && options.to.empty() && options.rate.empty() &&
      options.size.empty() && !options.upward) {
    return absl::OkStatus();
  }
  return Invalid("--source, --to, --rate, --size and --upward describe one request, and cannot go ",
                 "with --requests");
}

absl::StatusOr<std::vector<planning::Demand>> ReadDemands(const planning::Topology& topology,
                                                          const PlanOptions& options) {
  if (!options.requests.empty()) {
    BANYAN_ASSIGN_OR_RETURN(const std::string text, planning::ReadInputFile(options.requests));
    return ParseRequestFile(topology, text, options.requests);
  }
  const RequestText text{
      {options.source}, {options.to}, options.rate, options.size, options.upward};
  BANYAN_ASSIGN_OR_RETURN(planning::Demand demand, ParseRequest(topology, text));
  return std::vector{std::move(demand)};
}

}  // namespace

absl::Status RunPlan(const PlanOptions& options, std::ostream& out) {
  BANYAN_RETURN_IF_ERROR(CheckUsage(options));
  BANYAN_ASSIGN_OR_RETURN(const Routing routing, ParseRouting(options.routing));
  BANYAN_ASSIGN_OR_RETURN(planning::Topology topology, planning::LoadTopology(options.topology));
  BANYAN_ASSIGN_OR_RETURN(std::vector<planning::Demand> demands, ReadDemands(topology, options));
  for (size_t i = 0; i < demands.size(); ++i) {
    demands[i].routing = routing;
    // Requests draw independently, also across neighbouring seeds.
    demands[i].seed = options.seed * 0x9e3779b97f4a7c15 + i;
  }
  planning::Network network(std::move(topology));
  network.AddExpectedRelays();
  const PlanReport report = MakeReport(network, std::move(demands));
  BANYAN_RETURN_IF_ERROR(
      WritePicture(options.svg, [&](std::ostream& picture) { WriteSvg(report, picture); }));
  (options.json ? WriteJson : WriteText)(report, out);
  return absl::OkStatus();
}

}  // namespace banyan::cli
