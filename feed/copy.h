// A Copy is a subscriber's whole copy of one version.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "feed/arrangement.h"
#include "feed/image.h"
#include "feed/mapped_file.h"

namespace banyan::feed {

// Contents holds the files of a version, and the blocks that are known to be in them.
struct Contents {
  struct Known {
    uint32_t part = 0;
    model::Box box;
    uint64_t checksum = 0;
  };

  const MappedFile& FileOf(size_t part) const { return files[arrangement->places[part].file]; }
  std::byte* DataOf(size_t part) const {
    return FileOf(part).data() + arrangement->places[part].offset;
  }
  std::span<const std::byte> Gather(size_t part, const model::Box& box,
                                    std::vector<std::byte>& scratch) const {
    return model::Gather(DataOf(part), arrangement->parts[part].box, box, scratch);
  }

  void Add(Known block);
  // Returns nothing unless a block with just that box has come.
  std::optional<uint64_t> ChecksumOf(uint32_t part, const model::Box& box) const;

  ArrangementPtr arrangement;
  std::vector<MappedFile> files;
  std::vector<Known> blocks;
  absl::flat_hash_map<uint64_t, uint64_t> checksums;  // The key is a hash of part and box.
};

class Copy final : public Image {
 public:
  // `changed_at` has, for each part, the stamp of the version in which its bytes came to this host.
  Copy(const proto::Version& version, Contents contents, std::vector<uint64_t> changed_at);

  const Contents& contents() const { return contents_; }
  const Arrangement& arrangement() const { return *contents_.arrangement; }
  const std::vector<uint64_t>& changed_at() const { return changed_at_; }
  Contents Dismantle() && { return std::move(contents_); }

  const Parts& parts() const override { return arrangement().parts; }
  bool intact() const override;
  absl::StatusOr<const std::byte*> Read(size_t part, model::Interval bytes,
                                        std::vector<std::byte>& scratch) const override;
  absl::StatusOr<uint64_t> Check(size_t part, size_t checked) const override;
  absl::Status CheckAll() const;

 private:
  absl::Status Damaged() const;

  Contents contents_;  // The blocks are in the order of their parts.
  const std::vector<uint64_t> changed_at_;
  mutable std::vector<std::byte> scratch_;
  mutable bool damaged_ = false;
};

using CopyPtr = std::shared_ptr<const Copy>;

}  // namespace banyan::feed
