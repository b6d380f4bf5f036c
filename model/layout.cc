#include "model/layout.h"

#include <algorithm>
#include <utility>

namespace banyan::model {
namespace {

// A piece smaller than this is not worth sending to a shard on its own.
constexpr uint64_t kSmallBytes = 64 * kKiB;
// Blocks start on cache lines, in every element type.
constexpr uint64_t kAlignElements = 32;

class BlockAssigner {
 public:
  explicit BlockAssigner(std::span<const double> shares) : shares_(shares), load_(shares.size()) {}

  void Spread(uint32_t tensor, uint64_t elements) {
    double covered = 0;
    uint64_t offset = 0;
    for (uint32_t shard = 0; shard < shares_.size(); ++shard) {
      covered += shares_[shard];
      const auto cut = static_cast<uint64_t>(covered * static_cast<double>(elements));
      // The shard that brings the shares to 1, within rounding, takes the remainder.
      const bool last = covered > 1 - 1e-9 || shard + 1 == shares_.size();
      const uint64_t end = last ? elements : cut - cut % kAlignElements;
      if (end > offset) blocks_.push_back({tensor, shard, offset, end - offset});
      offset = std::max(offset, end);
    }
  }

  // Fills one shard's run of kSmallBytes, then starts another on the shard furthest below its
  // share.
  void Pack(uint32_t tensor, uint64_t elements, size_t element_size) {
    for (uint64_t offset = 0; offset < elements;) {
      if (run_bytes_ >= kSmallBytes) StartRun();
      const uint64_t count = std::min(elements - offset, kSmallBytes / element_size);
      blocks_.push_back({tensor, run_shard_, offset, count});
      run_bytes_ += count * element_size;
      load_[run_shard_] += count * element_size;
      offset += count;
    }
  }

  std::vector<Block> TakeBlocks() && { return std::move(blocks_); }

 private:
  void StartRun() {
    // A share of 0 gives infinity.
    const auto fullness = [&](uint32_t shard) {
      return static_cast<double>(load_[shard] + kSmallBytes) / shares_[shard];
    };
    run_bytes_ = 0;
    run_shard_ = 0;
    for (uint32_t shard = 1; shard < shares_.size(); ++shard) {
      if (fullness(shard) < fullness(run_shard_)) run_shard_ = shard;
    }
  }

  std::span<const double> shares_;
  std::vector<uint64_t> load_;  // Only packed bytes count: spread tensors are in proportion.
  uint32_t run_shard_ = 0;
  uint64_t run_bytes_ = kSmallBytes;
  std::vector<Block> blocks_;
};

}  // namespace

void InitialRow(const TableSpec& table, uint64_t key, float* values) {
  const uint64_t stream = RandomBits(RandomBits(table.seed, 0), key);
  for (int64_t column = 0; column < table.width; column += 2) {
    const uint64_t bits = RandomBits(stream, column);
    // Adding 0 keeps a scale of 0 from giving negative zeros.
    values[column] = table.scale * SignedUnit(bits) + 0;
    if (column + 1 < table.width) values[column + 1] = table.scale * SignedUnit(bits >> 32) + 0;
  }
}

std::vector<Block> LayOutBlocks(const Model& model, std::span<const double> shares) {
  BlockAssigner assigner(shares);
  for (uint32_t index = 0; index < model.tensors.size(); ++index) {
    const TensorSpec& tensor = model.tensors[index];
    if (tensor.bytes() >= kSmallBytes * shares.size()) {
      assigner.Spread(index, tensor.elements());
    } else {
      assigner.Pack(index, tensor.elements(), kernels::ElementSize(tensor.type));
    }
  }
  return std::move(assigner).TakeBlocks();
}

}  // namespace banyan::model
