// A stage is where a subscriber puts versions: in a folder, or else in memory. In the folder,
// `model.safetensors` is a link to the newest whole version, and is replaced in one step.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "feed/image.h"

namespace banyan::feed {

class Stage {
 public:
  Stage() = default;
  // Refuses a folder that another subscriber uses, that holds another feed's version, or whose
  // model.safetensors is somebody else's.
  static absl::StatusOr<Stage> InFolder(const std::filesystem::path& folder,
                                        const std::string& feed);

  // The version that the last subscriber in this folder left, or null. Every byte has been checked.
  ImagePtr TakeRecovered() { return std::exchange(recovered_, nullptr); }
  // Tells this host's readers that the feed has vouched for it.
  static void Confirm(const Image& image);
  static void Withdraw(const Image& image);
  void DropPartial() const;
  // Drops the one that was begun before.
  absl::StatusOr<model::File> Begin(const proto::Version& version) const;
  // For the file from Begin, once it is whole.
  absl::StatusOr<ImagePtr> Show(const proto::Version& version, model::File file,
                                BlockSums sums) const;

 private:
  ImagePtr Recover() const;
  void ClearAllBut(const std::string& name) const;

  std::filesystem::path folder_;
  std::optional<model::File> lock_;
  ImagePtr recovered_;
};

}  // namespace banyan::feed
