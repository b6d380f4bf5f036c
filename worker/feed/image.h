// The bytes that a member holds of one version. Once whole it never changes, and any thread may
// read it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "model/file.h"
#include "net/wire/byte_ranges.h"
#include "proto/feed.pb.h"

namespace banyan {

class Image {
 public:
  // `ranges` are what the file holds, at their own offsets.
  Image(const proto::Version& version, File file, ByteRanges ranges);
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  const proto::Version& version() const { return version_; }
  const ByteRanges& ranges() const { return ranges_; }
  // False once another program has written to the file.
  bool intact() const { return file_.Revision() == revision_; }
  // An error where it is not intact.
  absl::Status Read(uint64_t offset, std::span<std::byte> out) const;

 private:
  const proto::Version version_;
  File file_;
  const std::pair<int64_t, int64_t> revision_;
  const ByteRanges ranges_;
};

using ImagePtr = std::shared_ptr<const Image>;

// What a chunk's frame carries of the bytes that it results in.
uint32_t ChunkChecksum(std::span<const std::byte> bytes);

}  // namespace banyan
