// BlockCodes reads and writes the scales and codes of kSign, kInt4 and kInt8. A tile's codes pass
// through shared memory, where each thread has its quad's as four bytes, so that the message itself
// moves in wide, coalesced accesses.
#pragma once

#include "kernels/gpu/elements.h"

namespace banyan::gpu {

class BlockCodes {
 public:
  BANYAN_DEVICE BlockCodes(const std::byte* message, kernels::Codec codec, uint32_t count, Run tile)
      : width_(codec == kernels::Codec::kSign   ? kernels::CodeWidth::kSign
               : codec == kernels::Codec::kInt4 ? kernels::CodeWidth::kFour
                                                : kernels::CodeWidth::kEight),
        blocks_(kernels::BlocksIn(tile.count)),
        scales_(const_cast<std::byte*>(message) + kernels::kCountBytes + tile.first / 64 * 2),
        codes_(const_cast<std::byte*>(message) + kernels::HeadBytes(codec, count) +
               tile.first / 8 * bits()) {}

  BANYAN_DEVICE bool signs() const { return width_ == kernels::CodeWidth::kSign; }
  BANYAN_DEVICE float zero() const { return static_cast<float>(kernels::ZeroCode(width_)); }
  // Counts a short last block as whole, since it is padded.
  BANYAN_DEVICE uint32_t quads() const { return 16 * blocks_; }

  BANYAN_DEVICE Quad Decode(uint32_t codes, uint16_t scale) const {
    return Quad::Of([&](int i) {
      const auto code = static_cast<float>(codes >> 8 * i & 0xff);
      return (signs() ? 1 - 2 * code : code - zero()) * kernels::FromScale(scale);
    });
  }

  // Writes each quad's codes from Shared::stage, and each block's scale from Shared::scales.
  template <typename Team>
  BANYAN_DEVICE void Write(Team& team) const {
    const Shared& shared = team.shared();
    const auto* const staged = reinterpret_cast<const Words<4>*>(shared.stage);
    team.ForEach(4 * blocks_, [&](uint32_t i) {
      if (i < blocks_) Put(scales_ + 2 * i, shared.scales[i]);
      if (width_ == kernels::CodeWidth::kEight) Put(codes_ + 16 * i, staged[i]);
      // A byte of 4-bit codes holds two elements that lie half a block apart.
      if (width_ == kernels::CodeWidth::kFour && i < 2 * blocks_) {
        const Words<4> low = staged[i / 2 * 4 + i % 2];
        const Words<4> high = staged[i / 2 * 4 + i % 2 + 2];
        const auto both = [&](int word) { return low.at[word] | high.at[word] << 4; };
        Put(codes_ + 16 * i, Words<4>{{both(0), both(1), both(2), both(3)}});
      }
      if (signs() && i < 2 * blocks_)
        Put(codes_ + 4 * i, SignsOf(staged[2 * i]) | SignsOf(staged[2 * i + 1]) << 16);
    });
  }

  // Reads the tile into shared memory, for CodesOf and Shared::scales.
  template <typename Team>
  BANYAN_DEVICE void Read(Team& team) const {
    Shared& shared = team.shared();
    team.ForEach(4 * blocks_, [&](uint32_t i) {
      if (i < blocks_) shared.scales[i] = Fetch<uint16_t>(scales_ + 2 * i);
      if (signs()) {
        if (i < 2 * blocks_) shared.stage[i] = Fetch<uint32_t>(codes_ + 4 * i);
      } else if (2 * i < blocks_ * bits()) {
        reinterpret_cast<Words<4>*>(shared.stage)[i] = Fetch<Words<4>>(codes_ + 16 * i);
      }
    });
  }

  BANYAN_DEVICE uint32_t CodesOf(const Shared& shared, uint32_t quad) const {
    if (width_ == kernels::CodeWidth::kEight) return shared.stage[quad];
    if (width_ == kernels::CodeWidth::kFour)
      return shared.stage[quad / 16 * 8 + quad % 8] >> quad % 16 / 8 * 4 & 0x0f0f0f0f;
    // The product puts each of the four bits in a byte of its own.
    return (shared.stage[quad / 8] >> quad % 8 * 4 & 15) * 0x00204081 & 0x01010101;
  }

 private:
  BANYAN_DEVICE uint32_t bits() const { return static_cast<uint32_t>(width_); }

  // The product gathers a word's four bits in its top byte.
  static BANYAN_DEVICE uint32_t SignsOf(const Words<4>& codes) {
    const auto gathered = [&](int word) {
      return (codes.at[word] * 0x01020408 >> 24 & 15) << 4 * word;
    };
    return gathered(0) | gathered(1) | gathered(2) | gathered(3);
  }

  kernels::CodeWidth width_;
  uint32_t blocks_;
  std::byte* scales_;
  std::byte* codes_;
};

}  // namespace banyan::gpu
