#include "cli/fabric/graph_layout.h"

#include <algorithm>
#include <utility>

namespace banyan {
namespace {

constexpr double kLeastWidth = 880;
constexpr double kHostPitch = 17;
constexpr double kLetterWidth = 7.2;
constexpr double kHostRowGap = 80;
constexpr double kSwitchRowGap = 140;
constexpr double kTop = 24;

using Neighbours = std::vector<std::vector<NodeId>>;

// From the hosts up. Switches that no host has a path to get a row of their own at the top.
std::vector<std::vector<NodeId>> Rows(const Topology& topology, const Neighbours& neighbours) {
  std::vector<std::vector<NodeId>> rows(1);
  std::vector<bool> placed(neighbours.size());
  for (NodeId node = 0; node < neighbours.size(); ++node) {
    placed[node] = !topology.IsSwitch(node);
    if (placed[node]) rows[0].push_back(node);
  }
  while (true) {
    std::vector<NodeId> row;
    for (const NodeId below : rows.back()) {
      for (const NodeId node : neighbours[below]) {
        if (!placed[node]) row.push_back(node);
        placed[node] = true;
      }
    }
    if (row.empty()) break;
    std::ranges::sort(row);
    rows.push_back(std::move(row));
  }
  std::vector<NodeId> apart;
  for (NodeId node = 0; node < neighbours.size(); ++node) {
    if (!placed[node]) apart.push_back(node);
  }
  if (!apart.empty()) rows.push_back(std::move(apart));
  return rows;
}

}  // namespace

GraphLayout LayOutGraph(const Topology& topology) {
  Neighbours neighbours(topology.nodes().size());
  for (const Link& link : topology.links()) {
    neighbours[link.a].push_back(link.b);
    neighbours[link.b].push_back(link.a);
  }
  size_t switch_letters = 0;
  size_t host_letters = 0;
  for (const Node& node : topology.nodes()) {
    size_t& longest = node.kind == NodeKind::kSwitch ? switch_letters : host_letters;
    longest = std::max(longest, node.name.size());
  }
  std::vector<std::vector<NodeId>> rows = Rows(topology, neighbours);
  GraphLayout layout{.points = std::vector<Point>(neighbours.size()),
                     .width = kLeastWidth,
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
    for (const NodeId node : rows[row]) layout.points[node] = {x += step, y};
    y += row == 1 ? kHostRowGap : kSwitchRowGap;
  }
  if (rows.size() == 1) y += kHostRowGap;

  // Each host wants to be under the middle of its switches. A rack is followed by one empty place.
  std::vector<double> wish(neighbours.size());
  for (const NodeId host : rows[0]) {
    for (const NodeId node : neighbours[host]) {
      wish[host] += layout.points[node].x / static_cast<double>(neighbours[host].size());
    }
  }
  std::ranges::stable_sort(rows[0], {}, [&](NodeId host) { return wish[host]; });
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

}  // namespace banyan
