// A Snapshot is one rank's part of a version, in memory.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "feed/snapshot_copy.h"
#include "model/manifest.h"

namespace banyan::feed {

// A Duty is what the scheduler has told one rank to keep of its share. Where several ranks have the
// same bytes, each keeps some.
struct Duty {
  // The bytes of a part lie together among those of an entry of the share.
  struct Source {
    uint32_t entry = 0;
    model::Interval bytes;
  };

  static absl::StatusOr<std::shared_ptr<const Duty>> Read(const model::Manifest& share,
                                                          const net::Document& duty);

  Parts parts;
  std::vector<Source> sources;  // Each part has one source.
};

// A Commitment is the scheduler's answer to all ranks' offers. A version with no stamp was lost
// with a scheduler, and there is nothing to hold.
struct Commitment {
  proto::Version version;
  net::Document manifest;
  net::Document duty;
};

class Snapshot final : public Image {
 public:
  // `data` has the bytes of each of the duty's parts, which last as long as `memory` does.
  Snapshot(const Commitment& commitment, std::shared_ptr<const Duty> duty,
           std::vector<const std::byte*> data, std::shared_ptr<const void> memory,
           BandChecksums checksums = {})
      : Image(commitment.version, commitment.manifest),
        duty_(std::move(duty)),
        data_(std::move(data)),
        memory_(std::move(memory)),
        checksums_(std::move(checksums)) {}

  const std::shared_ptr<const Duty>& duty() const { return duty_; }

  const Parts& parts() const override { return duty_->parts; }
  absl::StatusOr<const std::byte*> Read(size_t part, model::Interval bytes,
                                        std::vector<std::byte>& /*scratch*/) const override {
    return data_[part] + bytes.first;
  }
  const std::byte* StableBytes(size_t part) const override { return data_[part]; }
  std::optional<uint64_t> ChecksumOf(size_t part, uint64_t band) const override {
    return checksums_.Of(part, band);
  }

 private:
  const std::shared_ptr<const Duty> duty_;
  const std::vector<const std::byte*> data_;
  const std::shared_ptr<const void> memory_;
  const BandChecksums checksums_;
};

using SnapshotPtr = std::shared_ptr<const Snapshot>;

}  // namespace banyan::feed
