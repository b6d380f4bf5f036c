// Draws a job's recent rounds as SVG: a bar for each sample, stacked by phase.
#pragma once

#include <string>

#include "scheduler/job/round_history.h"

namespace banyan::scheduler {

double TotalSeconds(const proto::Phases& phases);
// Formats three digits, as in "4.21 ms".
std::string FormatRoundTime(double seconds);

// The chart comes with its legend. The history must not be empty.
std::string RoundChart(const RoundHistory& history);

}  // namespace banyan::scheduler
