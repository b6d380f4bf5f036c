// A CRC-32C for each block of a version, so that any part can be checked alone. They are built up
// from chunks that have matched their publisher's checksums, in any order and of any alignment.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace banyan::feed {

class BlockSums {
 public:
  static constexpr uint64_t kBlockBytes = 64 * kKiB;

  explicit BlockSums(uint64_t bytes) : sums_((bytes + kBlockBytes - 1) / kBlockBytes) {}
  // It gives nothing where they are not those of so many bytes.
  static std::optional<BlockSums> Decode(std::string_view encoded, uint64_t bytes);
  std::string_view Encoded() const;

  // Each byte is added once.
  void Add(uint64_t offset, std::span<const std::byte> bytes);
  // For whole blocks, of which the version's last may be short.
  bool Match(uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  std::vector<uint32_t> sums_;
};

}  // namespace banyan::feed
