// The offline commands share these helpers for their output.
#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/text.h"

namespace banyan::cli {

// Rounds to 13 digits, which hides the planner's own rounding. The number must be finite.
inline Json Rounded(double number) { return Json::parse(absl::StrFormat("%.13g", number)); }

inline Json PrintableList(const std::vector<std::string>& items) {
  Json list = Json::array();
  for (const std::string& item : items) list.push_back(Printable(item));
  return list;
}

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

}  // namespace banyan::cli
