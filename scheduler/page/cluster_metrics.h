// The scheduler exports metrics of its jobs, feeds and links, and all that its members report.
#pragma once

#include <string>

#include "scheduler/overview.h"

namespace banyan::scheduler {

std::string ClusterMetrics(const Overview& overview);

}  // namespace banyan::scheduler
