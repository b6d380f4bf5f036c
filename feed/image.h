// An Image is the bytes that a member holds of one version, for a Sender. They never change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/units.h"
#include "model/region.h"
#include "net/control/documents.h"
#include "proto/feed.pb.h"

namespace banyan::feed {

// Parts are compared and sent in bands of at most this size.
inline constexpr uint64_t kBandBytes = 64 * kKiB;

// A Part is a box of one entry, whose bytes lie together.
struct Part {
  uint32_t entry = 0;
  model::Box box;
  uint64_t identity = 0;  // The identity is that of the tensor, as in model::Entry.
};
// Parts are in the order of their entries.
using Parts = std::vector<Part>;

// Returns the positions of the entry's parts, as an interval.
model::Interval PartsOfEntry(const Parts& parts, uint32_t entry);

// Numbers the bands of the parts for which `counts` holds. Returns the number of each part's first
// band, and then the count of all.
std::vector<uint64_t> NumberBands(const Parts& parts, absl::FunctionRef<bool(size_t)> counts);

class Image {
 public:
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  virtual ~Image() = default;

  const proto::Version& version() const { return version_; }
  // The manifest is empty at a publisher's ranks other than 0.
  const net::Document& manifest() const { return manifest_; }
  virtual const Parts& parts() const = 0;
  // Returns false once another program has written to the files, or a check has found damage.
  virtual bool intact() const { return true; }

  // Returns the start of these bytes of the part, which may be in `scratch`.
  virtual absl::StatusOr<const std::byte*> Read(size_t part, model::Interval bytes,
                                                std::vector<std::byte>& scratch) const = 0;
  // Returns all of the part's bytes if they lie in memory that nobody else can write to, so that
  // they may be sent from there. Returns null otherwise.
  virtual const std::byte* StableBytes(size_t /*part*/) const { return nullptr; }
  // Returns a band's checksum, if the image has that already.
  virtual std::optional<uint64_t> ChecksumOf(size_t /*part*/, uint64_t /*band*/) const {
    return std::nullopt;
  }
  // Checks one more of the part's blocks against its publisher's checksum, before the part is sent.
  // Returns the block's size, or 0 once `checked` counts all of the blocks.
  virtual absl::StatusOr<uint64_t> Check(size_t /*part*/, size_t /*checked*/) const { return 0; }

  // Returns those of its parts from which the region is sent.
  model::Interval PartsFor(const model::Region& region) const;
  uint64_t BytesOf(const model::Regions& regions) const;

 protected:
  Image(proto::Version version, net::Document manifest)
      : version_(std::move(version)), manifest_(std::move(manifest)) {}

 private:
  const proto::Version version_;
  const net::Document manifest_;
};

using ImagePtr = std::shared_ptr<const Image>;

}  // namespace banyan::feed
