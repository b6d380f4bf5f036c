// LayOutGraph places a topology's nodes for drawing: hosts in the bottom row, grouped by switch,
// and each switch in the row for its distance from the nearest host.
#pragma once

#include <vector>

#include "planning/topology/topology.h"

namespace banyan::cli {

// A point is in pixels, with y growing downward.
struct Point {
  double x = 0;
  double y = 0;
};

struct GraphLayout {
  std::vector<Point> points;  // The points are indexed by node.
  double width = 0;
  double height = 0;        // The height has room below the hosts for their upright names.
  double switch_width = 0;  // The width fits the longest name of a switch.
};

GraphLayout LayOutGraph(const planning::Topology& topology);

}  // namespace banyan::cli
