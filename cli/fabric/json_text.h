// Pieces of JSON output. Plans can hold millions of hops, so they are streamed and not built first.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"

namespace banyan {

inline std::string JsonString(std::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

// To 13 digits, which hides the planner's rounding. The number must be finite.
inline std::string JsonNumber(double number) { return absl::StrFormat("%.13g", number); }

}  // namespace banyan
