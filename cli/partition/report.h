// A pipeline's plan for people and for programs.
#pragma once

#include <ostream>
#include <string_view>

#include "planning/partition/partition.h"

namespace banyan::partition {

struct Report {
  const Profile& profile;
  const Topology& topology;
  const Partition& plan;
};

inline std::string_view ScheduleName(Schedule schedule) {
  return schedule == Schedule::kGPipe ? "gpipe" : "1f1b";
}

void WriteText(const Report& report, std::ostream& out);
void WriteJson(const Report& report, std::ostream& out);

void WriteTimelineText(const Partition& plan, std::ostream& out);
void WriteTimelineSvg(const Partition& plan, std::ostream& out);

}  // namespace banyan::partition
