// The bytes that a member holds of one version. Once whole it never changes, and any thread may
// read it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "feed/block_sums.h"
#include "model/file.h"
#include "net/wire/byte_ranges.h"
#include "proto/feed.pb.h"

namespace banyan::feed {

class Image {
 public:
  // `ranges` are what the file holds, at their own offsets. A subscriber's has `sums`.
  Image(const proto::Version& version, model::File file, net::ByteRanges ranges,
        std::optional<BlockSums> sums = std::nullopt);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  const proto::Version& version() const { return version_; }
  const net::ByteRanges& ranges() const { return ranges_; }
  const model::File& file() const { return file_; }
  // It is false once another program has written to the file, or a check has found damage.
  bool intact() const { return !damaged_ && file_.Revision() == revision_; }
  // An error where it is not intact.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;
  // It does what Read does, and holds all blocks that `out` touches against their sums.
  absl::Status ReadChecked(uint64_t offset, std::span<std::byte> out) const;

 private:
  const proto::Version version_;
  model::File file_;
  const std::pair<int64_t, int64_t> revision_;
  const net::ByteRanges ranges_;
  const std::optional<BlockSums> sums_;
  mutable std::atomic<bool> damaged_ = false;
};

using ImagePtr = std::shared_ptr<const Image>;

// What a chunk's frame carries of the bytes that it results in.
uint32_t ChunkChecksum(std::span<const std::byte> bytes);

}  // namespace banyan::feed
