// Where a subscriber puts versions: in a folder, or else in memory. In the folder,
// `model.safetensors` is a link to the newest whole version, and is replaced in one step.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/feed/image.h"

namespace banyan {

class Stage {
 public:
  Stage() = default;
  // Refuses a folder that another subscriber uses, that holds another feed's version, or whose
  // model.safetensors is somebody else's.
  static absl::StatusOr<Stage> InFolder(const std::filesystem::path& folder,
                                        const std::string& feed);

  // The version that the last subscriber in this folder left, or null.
  ImagePtr Recover() const;
  // Drops the one that was begun before.
  absl::StatusOr<File> Begin(const proto::Version& version) const;
  // For the file from Begin, once it is whole.
  absl::StatusOr<ImagePtr> Show(const proto::Version& version, File file) const;

 private:
  void ClearAllBut(const std::string& name) const;

  std::filesystem::path folder_;
  std::optional<File> lock_;
};

}  // namespace banyan
