// A Tally merges children's rising counts into their minimum, for acknowledgements and barriers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace banyan::net {

template <typename Count>
class Tally {
 public:
  explicit Tally(size_t children) : counts_(children) {}

  // Returns the minimum over all children where this report has raised it.
  std::optional<Count> Report(size_t child, Count count) {
    if (counts_[child] == least_ && count > least_) ++ahead_;
    counts_[child] = std::max(counts_[child], count);
    if (ahead_ < counts_.size()) return std::nullopt;
    least_ = std::ranges::min(counts_);
    ahead_ = counts_.size() - std::ranges::count(counts_, least_);
    return least_;
  }

 private:
  std::vector<Count> counts_;
  Count least_{};
  size_t ahead_ = 0;  // This many children are above `least_`.
};

}  // namespace banyan::net
