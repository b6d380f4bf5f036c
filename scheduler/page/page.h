// The scheduler's page: one HTML document with no script and no other file, which reloads itself.
#pragma once

#include <string>
#include <vector>

#include "scheduler/overview.h"

namespace banyan::scheduler {

struct PageChoice {
  std::string job;  // Whose trees and rounds to draw. By default the first.
  size_t tree = 0;
  bool paused = false;
};

// Loads are means over the time since these totals were taken.
struct Baseline {
  absl::Time at = absl::InfinitePast();
  std::vector<LinkTotal> totals;
};

std::string DrawPage(const Overview& overview, const Baseline& baseline, const PageChoice& choice);

}  // namespace banyan::scheduler
