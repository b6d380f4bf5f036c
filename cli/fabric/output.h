// Pieces of the offline commands' output. Plans can hold millions of hops, so JSON is streamed and
// not built first.
#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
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

inline std::string FormatSeconds(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.4g ms", seconds * 1e3)
                     : absl::StrFormat("%.4g s", seconds);
}

// Does nothing where the path is empty.
inline absl::Status WritePicture(const std::string& path,
                                 absl::FunctionRef<void(std::ostream&)> draw) {
  if (path.empty()) return absl::OkStatus();
  std::ofstream picture(path);
  draw(picture);
  picture.close();
  if (picture) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot write ", Quoted(path), ": ", std::generic_category().message(errno)));
}

}  // namespace banyan
