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
  // It shows the version that the last subscriber in the folder left, if that is undamaged.
  static absl::StatusOr<Stage> InFolder(const std::filesystem::path& folder,
                                        const std::string& feed);

  // Each of these two may be null.
  CopyPtr shown() const { return shown_; }
  Draft* draft() const { return draft_.get(); }

  // It takes the place of any other draft.
  absl::Status Begin(const proto::Version& version, const ArrangementPtr& arrangement);
  // The draft must be whole.
  absl::Status Show();
  void DropDraft();
  // It is as in StageFolder.
  void Confirm(bool confirmed) const;

 private:
  absl::StatusOr<MappedFile> NewFile(const Arrangement::File& file) const;

  std::unique_ptr<StageFolder> folder_;
  std::shared_ptr<Copy> shown_;
  std::shared_ptr<Copy> previous_;
  std::unique_ptr<Draft> draft_;
};

}  // namespace banyan::feed
