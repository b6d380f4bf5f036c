// A block is a region of at most a band's size, on its way to subscribers. A delivery's kData frame
// has its version's stamp for a position, and any number of blocks for a payload. Each is written
// as its region, its checksum in 64 bits, the size of its body in 24, and its body.
// Where the highest of those 24 bits is set, the body is in the tree's next frame instead. That
// frame has only such bodies, and so can be sent from a snapshot without a copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/region.h"

namespace banyan::feed {

// A delivery's frame has one of these for its `kind`.
enum class BlockFrame : uint16_t { kBlocks, kBlocksBeforeBodies, kBodies };

struct Block {
  // The body is the region's bytes where it has their size. A shorter one has the changes from the
  // version that the subscriber holds, and an empty one asks it to see whether it has the bytes.
  bool is_whole() const { return body.size() == model::Volume(region.box); }

  model::Region region;
  uint64_t checksum = 0;  // The checksum is of the region's bytes.
  std::span<const std::byte> body;
};

inline constexpr size_t kMaxBlockHeaderBytes = model::kMaxRegionBytes + 11;

// Writes the header, and returns where the body goes.
uint8_t* WriteBlockHeader(uint32_t entry, const model::Box& box, uint64_t checksum,
                          size_t body_bytes, bool apart, uint8_t* out);
// Takes a block off the front of a payload, and a body that travels apart off that of `bodies`.
absl::StatusOr<Block> TakeBlock(std::string_view& payload, std::string_view& bodies);

}  // namespace banyan::feed
