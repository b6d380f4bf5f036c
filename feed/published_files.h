// PublishedFiles presents a safetensors file or a model's folder as a publisher's share.
// Subscribers get its files byte for byte.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "feed/snapshot.h"
#include "model/model_folder.h"

namespace banyan::feed {

class PublishedFiles : public std::enable_shared_from_this<PublishedFiles> {
 public:
  static absl::StatusOr<std::shared_ptr<PublishedFiles>> Open(const std::filesystem::path& path);

  const model::Manifest& share() const { return share_; }
  bool intact() const;

  // Copies all bytes to memory, so that the files may be written over.
  absl::Status Load();
  // Returns a Snapshot after Load, and otherwise an image that reads the files as they are sent.
  ImagePtr ImageFor(const Commitment& commitment, std::shared_ptr<const Duty> duty) const;

 private:
  class OnDisk;
  struct Place {
    uint32_t file = 0;
    uint64_t offset = 0;
  };

  absl::Status AddWeights(uint32_t file);
  absl::Status Read(Place place, std::span<std::byte> out) const;

  std::vector<model::FolderFile> files_;
  std::vector<std::pair<int64_t, int64_t>> revisions_;
  model::Manifest share_;
  std::vector<Place> places_;  // Each entry of the share has one place.
  std::shared_ptr<const void> memory_;
  std::vector<const std::byte*> loaded_;  // After Load, each file's bytes start here.
};

}  // namespace banyan::feed
