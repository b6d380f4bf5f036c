#include "feed/image.h"

#include <algorithm>

namespace banyan::feed {

model::Interval PartsOfEntry(const Parts& parts, uint32_t entry) {
  const auto found = std::ranges::equal_range(parts, entry, {}, &Part::entry);
  return {static_cast<uint64_t>(found.begin() - parts.begin()),
          static_cast<uint64_t>(found.end() - parts.begin())};
}

std::vector<uint64_t> NumberBands(const Parts& parts, absl::FunctionRef<bool(size_t)> counts) {
  std::vector<uint64_t> firsts(parts.size() + 1);
  for (size_t part = 0; part < parts.size(); ++part) {
    firsts[part + 1] =
        firsts[part] + (counts(part) ? model::Bands(parts[part].box, kBandBytes).size() : 0);
  }
  return firsts;
}

// A subscriber has an entry's bytes again for each tensor that is tied to it.
model::Interval Image::PartsFor(const model::Region& region) const {
  const model::Interval all = PartsOfEntry(parts(), region.entry);
  for (uint64_t part = all.first; part < all.end; ++part) {
    if (model::Contains(parts()[part].box, region.box)) return {part, part + 1};
  }
  return all;
}

uint64_t Image::BytesOf(const model::Regions& regions) const {
  uint64_t bytes = 0;
  for (const model::Region& region : regions) {
    for (auto [part, end] = PartsFor(region); part < end; ++part) {
      if (const auto both = model::Intersection(parts()[part].box, region.box))
        bytes += model::Volume(*both);
    }
  }
  return bytes;
}

}  // namespace banyan::feed
