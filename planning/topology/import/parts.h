// What a node of a lab's plan is, where only words tell.
#pragma once

#include <optional>
#include <string_view>

namespace banyan::planning {

enum class Part { kHost, kSwitch, kManagement, kFake };

// It goes by whole words in a name or a function, such as "leaf" in "dc1-leaf03".
std::optional<Part> PartOf(std::string_view text);

}  // namespace banyan::planning
