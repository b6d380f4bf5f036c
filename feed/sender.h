// A source's side of one delivery. A chunk is a kData frame whose `position` is its offset and
// whose `value` is its checksum. Each goes down whichever tree has room, so faster trees carry
// more.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "net/engine/engine.h"
#include "feed/changes.h"
#include "feed/image.h"

namespace banyan {

class Sender {
 public:
  // `base` may be null. The engine outlives it.
  Sender(const proto::FeedOrder::Send& order, ImagePtr image, ImagePtr base, Engine& engine);

  void OnTreeOpened(const TreeKey& tree) { trees_.push_back({tree}); }
  // Nothing is sent before the first call.
  void SetShare(double share);
  // Returns true where it has stopped only so that the member can see to other work.
  absl::StatusOr<bool> Advance(absl::Time now);

 private:
  struct Tree {
    TreeKey key;
    uint64_t submitted = 0;  // This is counted in credit.
  };

  absl::StatusOr<Frame> ChunkOf(ByteRanges::Range range);

  const ImagePtr image_;
  const ImagePtr base_;
  const ByteRanges wanted_;
  const uint32_t chunk_bytes_;
  Engine& engine_;
  std::vector<Tree> trees_;
  std::vector<std::byte> before_;
  ChangeFinder finder_;
  bool has_share_ = false;
  uint64_t next_ = 0;
  absl::Time turn_;
  uint64_t read_in_turn_ = 0;
};

}  // namespace banyan
