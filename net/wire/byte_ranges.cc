#include "net/wire/byte_ranges.h"

#include <algorithm>

namespace banyan::net {

void ByteRanges::Add(Range range) {
  if (range.first >= range.end) return;
  for (auto run = firsts_.lower_bound(range.first);
       run != firsts_.end() && run->second <= range.end; run = firsts_.erase(run)) {
    range = {std::min(range.first, run->second), std::max(range.end, run->first)};
  }
  firsts_[range.end] = range.first;
}

bool ByteRanges::Covers(Range range) const {
  const std::optional<Range> run = From(range.first);
  return range.size() == 0 || (run && run->first == range.first && run->end >= range.end);
}

std::optional<ByteRanges::Range> ByteRanges::From(uint64_t offset) const {
  const auto run = firsts_.upper_bound(offset);
  if (run == firsts_.end()) return std::nullopt;
  return Range{std::max(offset, run->second), run->first};
}

}  // namespace banyan::net
