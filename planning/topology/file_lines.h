// The lines of a topology file, for commands that print one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/units.h"

namespace banyan::planning {

inline std::string YamlList(const std::vector<std::string>& hostlists) {
  const auto quote = [](std::string* out, const std::string& text) {
    absl::StrAppend(out, "\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
  };
  return absl::StrCat("[", absl::StrJoin(hostlists, ", ", quote), "]");
}

// Unlike FormatRate, it loses no digits.
inline std::string LinkLine(const std::string& left, const std::string& right, Rate rate) {
  const bool large = rate >= Rate::Gbps(1);
  return absl::StrFormat("  - {between: %s, rate: %.15g%s}\n", YamlList({left, right}),
                         rate / (large ? Rate::Gbps(1) : Rate::Mbps(1)), large ? "Gbps" : "Mbps");
}

}  // namespace banyan::planning
