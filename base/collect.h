// Collect stands in for C++23's std::ranges::to.
#pragma once

#include <functional>
#include <ranges>
#include <type_traits>
#include <vector>

namespace banyan {

// Returns what `function` makes of each element, in order.
template <std::ranges::range Range, typename Function>
auto Collect(Range&& range, Function function) {
  using Result = std::invoke_result_t<Function&, std::ranges::range_reference_t<Range>>;
  std::vector<std::remove_cvref_t<Result>> results;
  if constexpr (std::ranges::sized_range<Range>) results.reserve(std::ranges::size(range));
  for (auto&& element : range) results.push_back(std::invoke(function, element));
  return results;
}

}  // namespace banyan
