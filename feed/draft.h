// A Draft is a version that a subscriber is putting together, beside the last. It outlasts a
// delivery that breaks off, so that the next brings only the rest.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feed/block.h"
#include "feed/copy.h"

namespace banyan::feed {

class Draft {
 public:
  // The files may have held an earlier version. `left` then knows that version's blocks, which
  // count for the files that `reused` marks. `base` is the subscriber's version, or null.
  Draft(proto::Version version, Contents contents, Contents left, std::vector<bool> reused,
        CopyPtr base);

  const proto::Version& version() const { return version_; }
  const Arrangement& arrangement() const { return *contents_.arrangement; }

  // Lists the regions that the draft lacks, all of which it then awaits.
  net::Document Expect();
  // Fails with DataLoss for a block that was damaged on its way. Changes that do not give the
  // block's checksum leave the block lacking.
  absl::Status TakeBlocks(std::string_view blocks, std::string_view bodies);
  bool awaits() const { return awaited_parts_ > 0; }
  bool whole() const { return lacking_parts_ == 0; }

  // The draft must be whole.
  absl::StatusOr<std::shared_ptr<Copy>> Seal() &&;
  Contents Dismantle() && { return std::move(contents_); }

 private:
  struct Progress {
    model::BoxSet lacking;
    model::BoxSet awaited;
    std::optional<uint32_t> in_base;  // The same tensor has this part in the base.
    bool changed = true;
  };

  absl::Status Take(const Block& block);
  // Place returns whether the block is now in place. InBase returns the block's bytes in the base.
  absl::StatusOr<bool> Place(uint32_t part, const Block& block);
  std::optional<std::span<const std::byte>> InBase(uint32_t part, const model::Box& box);
  bool Differs(uint32_t part, const Block& block);

  proto::Version version_;
  Contents contents_;
  Contents left_;
  std::vector<bool> reused_;
  CopyPtr base_;
  const MappedFile* intact_ = nullptr;  // This file of the base has been checked for this frame.
  std::vector<Progress> progress_;      // Each part has one entry.
  size_t lacking_parts_ = 0;
  size_t awaited_parts_ = 0;
  std::vector<std::byte> gathered_;
  std::vector<std::byte> rebuilt_;
};

}  // namespace banyan::feed
