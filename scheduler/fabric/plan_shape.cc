#include "scheduler/fabric/plan_shape.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <string_view>
#include <tuple>

namespace banyan::scheduler {
namespace {

double TotalRate(const JobPlan& plan) {
  double total = 0;
  for (const JobTree& tree : plan.trees | std::views::join) total += tree.rate.bits_per_second();
  return total;
}

// `visit` gets each end of each hop, and then the hop's other end.
template <typename Visit>
void ForEachEnd(const JobTree& tree, const Visit& visit) {
  for (const TreeVertex& child : tree.vertices | std::views::drop(1)) {
    visit(child, tree.vertices[child.parent]);
    visit(tree.vertices[child.parent], child);
  }
}

// `length` gets a hop's parent and child.
template <typename Length>
double LongestPath(const JobTree& tree, const Length& length) {
  std::vector<double> paths(tree.vertices.size());
  for (size_t index = 1; index < paths.size(); ++index) {
    const TreeVertex& child = tree.vertices[index];
    paths[index] = paths[child.parent] + length(tree.vertices[child.parent], child);
  }
  return std::ranges::max(paths);
}

}  // namespace

uint32_t Depth(const JobTree& tree) {
  return static_cast<uint32_t>(LongestPath(tree, [](const auto&, const auto&) { return 1; }));
}

double TurnsOnPath(const JobPlan& plan) {
  struct Streams {
    double count = 0;
    double bps = 0;
  };
  std::map<std::string_view, Streams> at;
  for (const JobTree& tree : plan.trees | std::views::join) {
    ForEachEnd(tree, [&](const TreeVertex& end, const TreeVertex& other) {
      if (end.node == other.node) return;
      ++at[end.node].count;
      at[end.node].bps += tree.rate.bits_per_second();
    });
  }
  const auto seconds_for_bit = [&](const TreeVertex& parent, const TreeVertex& child) {
    const auto at_end = [&](const TreeVertex& end) {
      return at[end.node].count / at[end.node].bps;
    };
    return parent.node == child.node ? 0 : std::max(at_end(parent), at_end(child));
  };
  double longest = 0;
  for (const JobTree& tree : plan.trees | std::views::join)
    longest = std::max(longest, LongestPath(tree, seconds_for_bit));
  return longest * TotalRate(plan);
}

double DutyOfBusiest(const JobPlan& plan) {
  const auto most_frames = [](auto&& trees, double total_bps) {
    std::map<std::tuple<TreeVertex::Role, uint32_t, std::string_view>, double> frames;
    double most = 0;
    for (const JobTree& tree : trees) {
      ForEachEnd(tree, [&](const TreeVertex& end, const TreeVertex& /*other*/) {
        most = std::max(most, frames[{end.role, end.index, end.node}] +=
                              tree.rate.bits_per_second() / total_bps);
      });
    }
    return most;
  };
  const auto first = plan.trees.front() | std::views::take(1);
  return most_frames(plan.trees | std::views::join, TotalRate(plan)) /
         most_frames(first, first.front().rate.bits_per_second());
}

}  // namespace banyan::scheduler
