// A source's side of one delivery. A chunk is a kData frame whose `position` is its offset and
// whose `value` is its checksum. Each goes down whichever tree has room, so faster trees carry
// more.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "feed/changes.h"
#include "feed/image.h"
#include "net/engine/engine.h"

namespace banyan::feed {

class Sender {
 public:
  // `base` may be null. The engine outlives it.
  Sender(const proto::FeedOrder::Send& order, ImagePtr image, ImagePtr base, net::Engine& engine);

  void OnTreeOpened(const net::TreeKey& tree) { trees_.push_back({tree}); }
  // Nothing is sent before the first call.
  void SetShare(double share);
  // Returns true where it has stopped only so that the member can see to other work.
  absl::StatusOr<bool> Advance(absl::Time now);

 private:
  struct Tree {
    net::TreeKey key;
    uint64_t submitted = 0;  // This is counted in credit.
  };

  absl::StatusOr<net::Frame> ChunkOf(net::ByteRanges::Range range);

  const ImagePtr image_;
  const ImagePtr base_;
  const net::ByteRanges wanted_;
  const uint32_t chunk_bytes_;
  net::Engine& engine_;
  std::vector<Tree> trees_;
  std::vector<std::byte> before_;
  ChangeFinder finder_;
  bool has_share_ = false;
  uint64_t next_ = 0;
  absl::Time turn_;
  uint64_t read_in_turn_ = 0;
};

}  // namespace banyan::feed
