// A Report shows a pipeline's plan, as text for people or as JSON for programs.
#pragma once

#include <ostream>
#include <string_view>

#include "planning/partition/partition.h"

namespace banyan::cli {

struct Report {
  const partition::Profile& profile;
  const planning::Topology& topology;
  const partition::Partition& plan;
};

inline std::string_view ScheduleName(partition::Schedule schedule) {
  return schedule == partition::Schedule::kGPipe ? "gpipe" : "1f1b";
}

void WriteText(const Report& report, std::ostream& out);
void WriteJson(const Report& report, std::ostream& out);

void WriteTimelineText(const partition::Partition& plan, std::ostream& out);
void WriteTimelineSvg(const partition::Partition& plan, std::ostream& out);

}  // namespace banyan::cli
