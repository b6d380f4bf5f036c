// JSON for the commands' output.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/str_replace.h"

namespace banyan {

// Json objects keep their keys in order. Users' text must be made Printable before it goes in.
using Json = nlohmann::ordered_json;

// Returns one line, with a space after each colon and comma.
inline std::string JsonLine(const Json& json) {
  return absl::StrReplaceAll(json.dump(0), {{",\n", ", "}, {"\n", ""}});
}

}  // namespace banyan
