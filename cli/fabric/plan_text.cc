#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "cli/fabric/output.h"
#include "cli/fabric/plan_report.h"
#include "planning/topology/hostlist.h"

namespace banyan::cli {
namespace {

constexpr size_t kLinesPerTree = 12;
constexpr size_t kHopsPerLine = 8;
constexpr size_t kFullestLinks = 5;

std::string FormatTime(absl::Duration time) { return FormatSeconds(absl::ToDoubleSeconds(time)); }

std::string Beside(std::optional<absl::Duration> other, absl::Duration round) {
  if (!other) return "not possible";
  return absl::StrFormat("%s (%.2fx)", FormatTime(*other), absl::FDivDuration(*other, round));
}

// Returns a line for each sender, with its children. A chain of only children shares one line.
std::vector<std::string> TreeLines(const planning::Topology& topology, const planning::Tree& tree) {
  std::vector<std::vector<size_t>> children(tree.vertices.size());
  for (size_t i = 1; i < tree.vertices.size(); ++i) children[tree.vertices[i].parent].push_back(i);
  std::vector<std::string> lines;
  std::vector<size_t> senders = {0};
  for (size_t next = 0; next < senders.size(); ++next) {
    std::string line = topology.name(tree.vertices[senders[next]].node);
    std::vector<size_t> last = {senders[next]};
    for (size_t hop = 0; hop < kHopsPerLine && last.size() == 1 && !children[last[0]].empty();
         ++hop) {
      last = children[last[0]];
      std::ranges::sort(last, {}, [&](size_t i) { return tree.vertices[i].node; });
      std::vector<std::string> names;
      names.reserve(last.size());
      for (const size_t i : last) names.push_back(topology.name(tree.vertices[i].node));
      absl::StrAppend(&line, " -> ", planning::CompressHostlist(names));
    }
    lines.push_back(std::move(line));
    for (const size_t i : last) {
      if (!children[i].empty()) senders.push_back(i);
    }
  }
  return lines;
}

void WriteTrees(const planning::Topology& topology, const planning::Packing& trees,
                std::ostream& out) {
  for (size_t i = 0; i < trees.size(); ++i) {
    out << absl::StrFormat("  Tree %-7d %s, %s deep\n", i + 1, FormatRate(trees[i].rate),
                           Counted(trees[i].depth, "hop"));
    std::vector<std::string> lines = TreeLines(topology, trees[i]);
    if (const size_t count = lines.size(); count > kLinesPerTree) {
      lines.resize(kLinesPerTree - 1);
      lines.push_back(
          absl::StrCat("and ", count - lines.size(), " more lines; --json has them all"));
    }
    for (const std::string& line : lines) out << "                 " << line << "\n";
  }
}

void WriteOutcome(const planning::Network& network, const Outcome& outcome, std::ostream& out) {
  if (!outcome.plan.ok()) {
    out << "  Refused      " << outcome.plan.status().message() << "\n";
    return;
  }
  const planning::Plan& plan = *outcome.plan;
  out << "  Granted      " << FormatRate(outcome.rate) << " on "
      << Counted(plan.trees.size(), "tree");
  if (outcome.bound < planning::kUnlimited) {
    out << absl::StrFormat(", %.1f%% of the cut bound of %s", 100 * (outcome.rate / outcome.bound),
                           FormatRate(outcome.bound));
  }
  out << "\n";
  if (outcome.bottleneck) out << "  Bottleneck   " << network.Describe(*outcome.bottleneck) << "\n";
  out << "  Round        " << FormatTime(outcome.round) << " for "
      << FormatSize(outcome.payload_bytes) << "; unicast "
      << Beside(outcome.unicast_round, outcome.round) << ", ring "
      << Beside(outcome.ring_round, outcome.round) << "\n";
  for (size_t i = 0; plan.shares.size() > 1 && i < plan.shares.size(); ++i) {
    out << absl::StrFormat("  %-12s %.1f%% on %s\n", i == 0 ? "Shares" : "", 100 * plan.shares[i],
                           network.topology().name(outcome.demand.sources[i]));
  }
  WriteTrees(network.topology(), plan.trees, out);
}

void WriteFullest(const PlanReport& report, std::ostream& out) {
  const planning::Network& network = *report.network;
  const auto fullness = [&](planning::ResourceId r) {
    return report.booked[r] / network.capacities()[r];
  };
  std::vector<planning::ResourceId> used;
  for (planning::ResourceId r = 0; r < report.booked.size(); ++r) {
    if (report.booked[r] > Rate() && network.capacities()[r] < planning::kUnlimited)
      used.push_back(r);
  }
  if (used.empty()) return;
  std::ranges::stable_sort(used, std::greater(),
                           [&](planning::ResourceId r) { return static_cast<float>(fullness(r)); });
  out << "Fullest of the " << used.size() << " in use\n";
  used.resize(std::min(used.size(), kFullestLinks));
  for (const planning::ResourceId r : used) {
    out << absl::StrFormat("  %5.1f%%       %s: %s of %s\n", 100 * fullness(r), network.Describe(r),
                           FormatRate(report.booked[r]), FormatRate(network.capacities()[r]));
  }
}

}  // namespace

void WriteText(const PlanReport& report, std::ostream& out) {
  if (report.outcomes.empty()) out << "There are no requests.\n";
  for (size_t i = 0; i < report.outcomes.size(); ++i) {
    const Outcome& outcome = report.outcomes[i];
    out << "Request " << i + 1 << ": " << Title(report.network->topology(), outcome.demand) << "\n";
    WriteOutcome(*report.network, outcome, out);
    out << "\n";
  }
  WriteFullest(report, out);
}

}  // namespace banyan::cli
