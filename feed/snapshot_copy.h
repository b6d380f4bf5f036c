// Copies a trainer's tensors into a snapshot. That holds the trainer up, so it takes several
// threads, and each band gets its checksum while it is in the cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "feed/image.h"

namespace banyan::feed {

struct BandChecksums {
  // Returns nothing for a part that has come into the snapshot in another way.
  std::optional<uint64_t> Of(size_t part, uint64_t band) const;

  std::vector<uint64_t> first_band;  // NumberBands makes this list.
  std::vector<uint64_t> checksums;
};

struct PartCopy {
  const std::byte* source = nullptr;  // With a null source, the part is left out.
  std::byte* target = nullptr;
};

// Each part has one of the `copies`. Returns when all are done.
BandChecksums CopyParts(const Parts& parts, std::span<const PartCopy> copies);

}  // namespace banyan::feed
