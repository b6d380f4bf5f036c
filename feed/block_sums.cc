#include "feed/block_sums.h"

#include <algorithm>
#include <cstring>

#include "absl/crc/crc32c.h"

namespace banyan::feed {
namespace {

// A CRC that starts and ends with no inversion is linear, so a block's is the XOR of its pieces',
// each with zeros in place of the rest.
uint32_t ShareOf(uint64_t offset, std::span<const std::byte> piece) {
  const auto raw = ~static_cast<uint32_t>(absl::ExtendCrc32c(
      absl::crc32c_t{~0U}, {reinterpret_cast<const char*>(piece.data()), piece.size()}));
  const uint64_t after = BlockSums::kBlockBytes - offset % BlockSums::kBlockBytes - piece.size();
  return ~static_cast<uint32_t>(absl::ExtendCrc32cByZeroes(absl::crc32c_t{~raw}, after));
}

std::span<const std::byte> TakePiece(uint64_t offset, std::span<const std::byte>& bytes) {
  const std::span<const std::byte> piece = bytes.first(
      std::min<uint64_t>(bytes.size(), BlockSums::kBlockBytes - offset % BlockSums::kBlockBytes));
  bytes = bytes.subspan(piece.size());
  return piece;
}

}  // namespace

std::optional<BlockSums> BlockSums::Decode(std::string_view encoded, uint64_t bytes) {
  BlockSums decoded(bytes);
  if (encoded.empty() || encoded.size() != decoded.Encoded().size()) return std::nullopt;
  std::memcpy(decoded.sums_.data(), encoded.data(), encoded.size());
  return decoded;
}

std::string_view BlockSums::Encoded() const {
  return {reinterpret_cast<const char*>(sums_.data()), sums_.size() * sizeof(uint32_t)};
}

void BlockSums::Add(uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::span<const std::byte> piece = TakePiece(offset, bytes);
    sums_[offset / kBlockBytes] ^= ShareOf(offset, piece);
    offset += piece.size();
  }
}

bool BlockSums::Match(uint64_t offset, std::span<const std::byte> bytes) const {
  for (; !bytes.empty(); offset += kBlockBytes) {
    if (sums_[offset / kBlockBytes] != ShareOf(offset, TakePiece(offset, bytes))) return false;
  }
  return true;
}

}  // namespace banyan::feed
