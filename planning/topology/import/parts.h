// A Part is the role of a node in a cabling plan, where only words such as its name tell.
#pragma once

#include <optional>
#include <string_view>

namespace banyan::planning {

enum class Part { kHost, kSwitch, kManagement, kFake };

// Decides by whole words in a name or a function, such as "leaf" in "dc1-leaf03".
std::optional<Part> PartOf(std::string_view text);

}  // namespace banyan::planning
