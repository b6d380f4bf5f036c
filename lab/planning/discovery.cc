// Prints how well discovery does on simulated fabrics, as a Markdown table.
#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "lab/planning/probed_fabric.h"

namespace banyan::lab {
namespace {

// Seeds take turns at the oversubscription.
void PrintRow(ProbedFabric fabric) {
  const int seeds = fabric.hosts() > 1000 ? 6 : fabric.hosts() > 100 ? 20 : 200;
  const double hosts = fabric.hosts();
  int exact = 0;
  std::vector<double> planned;
  double blind = 0;
  double traces = 0;
  double bytes = 0;
  absl::Duration time;
  for (int seed = 0; seed < seeds; ++seed) {
    fabric.rack_oversubscription = 2 << seed % 2;
    const ProbedResult result = SimulateDiscovery(fabric, seed);
    exact += result.racks_exact ? 1 : 0;
    planned.push_back(result.planned_part);
    blind += result.blind_part / seeds;
    traces += static_cast<double>(result.traces) / hosts / seeds;
    bytes += result.burst_bytes / hosts / seeds;
    time += result.time / seeds;
  }
  std::ranges::sort(planned);
  std::cout << absl::StrFormat(
                   "| %s | %s%d × %d | %s | %d of %d | %.0f%%; %.0f%% | %.0f%% | %.1f | %.0f MiB | "
                   "%.1f s |",
                   fabric.bridged ? "Bridged" : "Routed",
                   fabric.pods > 1 ? absl::StrFormat("%d × ", fabric.pods) : "",
                   fabric.racks_in_pod, fabric.hosts_in_rack,
                   fabric.names_by_rack ? "By rack" : "Random", exact, seeds,
                   100 * planned[planned.size() / 2], 100 * planned.front(), 100 * blind, traces,
                   bytes / kMiB, absl::ToDoubleSeconds(time))
            << "\n"
            << std::flush;
}

void Run() {
  std::cout << "| Fabric | Pods × racks × hosts | Names | Racks exact | Rate: median; worst | "
               "Without probes | Traces a host | Bursts a host | Time |\n"
               "|---|---|---|---|---|---|---|---|---|\n";
  const std::vector<ProbedFabric> shapes = {
      {.racks_in_pod = 4, .hosts_in_rack = 2},
      {.racks_in_pod = 16, .hosts_in_rack = 16, .spines_in_pod = 4},
      {.racks_in_pod = 64, .hosts_in_rack = 32, .spines_in_pod = 8},
      {.pods = 8, .racks_in_pod = 8, .hosts_in_rack = 32, .spines_in_pod = 4}};
  for (const bool bridged : {false, true}) {
    for (ProbedFabric fabric : shapes) {
      fabric.bridged = bridged;
      if (bridged && fabric.pods > 1) continue;
      for (const bool by_rack : {true, false}) {
        fabric.names_by_rack = by_rack;
        PrintRow(fabric);
      }
    }
  }
}

}  // namespace
}  // namespace banyan::lab

int main() { banyan::lab::Run(); }  // NOLINT(bugprone-exception-escape)
