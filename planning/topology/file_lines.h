// The functions here write the lines of a topology file, for commands that print one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/units.h"
#include "planning/topology/topology.h"

namespace banyan::planning {

inline std::string YamlList(const std::vector<std::string>& hostlists) {
  const auto quote = [](std::string* out, const std::string& text) {
    absl::StrAppend(out, "\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
  };
  return absl::StrCat("[", absl::StrJoin(hostlists, ", ", quote), "]");
}

// Unlike FormatRate, RateText loses no digits.
inline std::string RateText(Rate rate) {
  const bool large = rate >= Rate::Gbps(1);
  return absl::StrFormat("%.15g%s", rate / (large ? Rate::Gbps(1) : Rate::Mbps(1)),
                         large ? "Gbps" : "Mbps");
}

// `more` is further keys, each after a comma.
inline std::string LinkLine(const std::string& left, const std::string& right, Rate rate,
                            std::string_view more = "") {
  return absl::StrFormat("  - {between: %s, rate: %s%s}\n", YamlList({left, right}), RateText(rate),
                         more);
}

// Returns one line for all the nodes that have equal links to the same nodes above them.
std::string LinkLines(const Topology& topology);
// Returns a whole file, which reads back as the same topology. All names must fit in a hostlist.
std::string TopologyText(const Topology& topology);

}  // namespace banyan::planning
