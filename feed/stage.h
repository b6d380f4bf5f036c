// A stage is where a subscriber puts versions: in a folder, or else in memory. It writes each over
// the files of the one before the last, unless somebody still reads those. That spares it new
// pages, and the blocks that have stayed the same.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "feed/draft.h"
#include "feed/stage_folder.h"

namespace banyan::feed {

class Stage {
 public:
  Stage() = default;
  // The stage shows the version that the last subscriber in the folder left, if that is undamaged.
  static absl::StatusOr<Stage> InFolder(const std::filesystem::path& folder,
                                        const std::string& feed);

  // shown() and draft() may return null.
  CopyPtr shown() const { return shown_; }
  Draft* draft() const { return draft_.get(); }

  // Begins a draft, in place of any other.
  absl::Status Begin(const proto::Version& version, const ArrangementPtr& arrangement);
  // The draft must be whole.
  absl::Status Show();
  void DropDraft();
  // See StageFolder::Confirm.
  void Confirm(bool confirmed) const;

 private:
  absl::StatusOr<MappedFile> NewFile(const Arrangement::File& file) const;

  std::unique_ptr<StageFolder> folder_;
  std::shared_ptr<Copy> shown_;
  std::shared_ptr<Copy> previous_;
  std::unique_ptr<Draft> draft_;
};

}  // namespace banyan::feed
