#include "planning/topology/import/parts.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace banyan::planning {

std::optional<Part> PartOf(std::string_view text) {
  const std::set<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(text), absl::ByAnyChar("-_. 0123456789"));
  const auto has = [&](std::initializer_list<const char*> wanted) {
    return std::ranges::any_of(wanted, [&](const char* word) { return words.contains(word); });
  };
  if (has({"oob", "mgmt", "management"})) return Part::kManagement;
  if (has({"host", "pxehost", "server"})) return Part::kHost;
  if (has({"leaf", "spine", "superspine", "switch", "sw", "tor", "exit", "border", "router",
           "core"}))
    return Part::kSwitch;
  return std::nullopt;
}

}  // namespace banyan::planning
