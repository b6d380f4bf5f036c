// The scheduler's page is one HTML document with no script and no other file. It reloads itself.
#pragma once

#include <string>
#include <vector>

#include "scheduler/overview.h"

namespace banyan::scheduler {

struct PageChoice {
  std::string job;  // The page draws this job's trees and rounds, or else the first job's.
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
