#include "cli/fabric/graph_layout.h"

#include <algorithm>

#include "planning/topology/tiers.h"

namespace banyan::cli {
namespace {

constexpr double kMinWidth = 880;
constexpr double kHostPitch = 17;
constexpr double kLetterWidth = 7.2;
constexpr double kHostRowGap = 80;
constexpr double kSwitchRowGap = 140;
constexpr double kTop = 24;

}  // namespace

GraphLayout LayOutGraph(const planning::Topology& topology) {
  const planning::Neighbours neighbours = planning::NeighboursIn(topology);
  size_t switch_letters = 0;
  size_t host_letters = 0;
  for (const planning::Node& node : topology.nodes()) {
    size_t& longest = node.kind == planning::NodeKind::kSwitch ? switch_letters : host_letters;
    longest = std::max(longest, node.name.size());
  }
  std::vector<std::vector<planning::NodeId>> rows = planning::Rows(topology, neighbours);
  GraphLayout layout{.points = std::vector<Point>(neighbours.size()),
                     .width = kMinWidth,
                     .switch_width = 12 + kLetterWidth * static_cast<double>(switch_letters)};
  const auto pitch = [&](size_t row) { return row == 0 ? kHostPitch : layout.switch_width + 8; };
  for (size_t row = 0; row < rows.size(); ++row) {
    const size_t gaps = row == 0 && rows.size() > 1 ? rows[1].size() : 0;
    layout.width =
        std::max(layout.width, pitch(row) * static_cast<double>(rows[row].size() + gaps));
  }

  double y = kTop;
  for (size_t row = rows.size() - 1; row > 0; --row) {
    const double step = layout.width / static_cast<double>(rows[row].size());
    double x = -step / 2;
    for (const planning::NodeId node : rows[row]) layout.points[node] = {x += step, y};
    y += row == 1 ? kHostRowGap : kSwitchRowGap;
  }
  if (rows.size() == 1) y += kHostRowGap;

  // Each host wants to be under the middle of its switches. A rack is followed by one empty place.
  std::vector<double> wish(neighbours.size());
  for (const planning::NodeId host : rows[0]) {
    for (const planning::NodeId node : neighbours[host]) {
      wish[host] += layout.points[node].x / static_cast<double>(neighbours[host].size());
    }
  }
  std::ranges::stable_sort(rows[0], {}, [&](planning::NodeId host) { return wish[host]; });
  std::vector<double> places;
  for (size_t i = 0; i < rows[0].size(); ++i) {
    const bool new_rack = i > 0 && wish[rows[0][i]] != wish[rows[0][i - 1]];
    places.push_back(i == 0 ? 1 : places.back() + (new_rack ? 2 : 1));
  }
  for (size_t i = 0; i < rows[0].size(); ++i) {
    layout.points[rows[0][i]] = {layout.width * places[i] / (places.back() + 1), y};
  }
  layout.height = y + 16 + kLetterWidth * static_cast<double>(host_letters);
  return layout;
}

}  // namespace banyan::cli
