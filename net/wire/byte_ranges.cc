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

void ByteRanges::AddListed(std::span<const uint64_t> ends) {
  for (size_t index = 0; index + 1 < ends.size(); index += 2) Add({ends[index], ends[index + 1]});
}

std::vector<uint64_t> ByteRanges::Listed() const {
  std::vector<uint64_t> ends;
  for (const auto& [end, first] : firsts_) ends.insert(ends.end(), {first, end});
  return ends;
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

ByteRanges ByteRanges::Intersection(const ByteRanges& other) const {
  ByteRanges both;
  for (const auto& [end, first] : firsts_) {
    for (auto run = other.From(first); run && run->first < end; run = other.From(run->end))
      both.Add({run->first, std::min(run->end, end)});
  }
  return both;
}

ByteRanges ByteRanges::Complement(uint64_t size) const {
  ByteRanges rest;
  uint64_t offset = 0;
  for (const auto& [end, first] : firsts_) {
    rest.Add({offset, std::min(first, size)});
    offset = end;
  }
  rest.Add({offset, size});
  return rest;
}

uint64_t ByteRanges::bytes() const {
  uint64_t total = 0;
  for (const auto& [end, first] : firsts_) total += end - first;
  return total;
}

}  // namespace banyan::net
