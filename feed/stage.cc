#include "feed/stage.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan::feed {

absl::StatusOr<Stage> Stage::InFolder(const std::filesystem::path& folder,
                                      const std::string& feed) {
  BANYAN_ASSIGN_OR_RETURN(StageFolder opened, StageFolder::Open(folder, feed));
  Stage stage;
  stage.shown_ = opened.Recover();
  stage.folder_ = std::make_unique<StageFolder>(std::move(opened));
  return stage;
}

absl::StatusOr<MappedFile> Stage::NewFile(const Arrangement::File& file) const {
  BANYAN_ASSIGN_OR_RETURN(model::File created, folder_ ? folder_->Create(file.name, file.bytes)
                                                       : model::File::InMemory(file.bytes));
  return MappedFile::Map(std::move(created), true);
}

absl::Status Stage::Begin(const proto::Version& version, const ArrangementPtr& arrangement) {
  const std::shared_ptr<Copy> spare = std::exchange(previous_, nullptr);
  if (folder_) BANYAN_RETURN_IF_ERROR(folder_->BeginDraft(spare.get()));
  Contents left;
  if (const std::unique_ptr<Draft> abandoned = std::move(draft_)) {
    left = std::move(*abandoned).Dismantle();
  } else if (spare.use_count() == 1 && spare->intact()) {
    left = std::move(*spare).Dismantle();
  }
  absl::flat_hash_map<std::string_view, MappedFile*> old_files;
  for (size_t file = 0; file < left.files.size(); ++file)
    old_files[left.arrangement->files[file].name] = &left.files[file];

  const bool alike = left.arrangement == arrangement;
  Contents contents{.arrangement = arrangement};
  std::vector<bool> reused;
  for (const Arrangement::File& file : arrangement->files) {
    const auto old = old_files.find(file.name);
    const bool reuses = old != old_files.end() && old->second->file().size() == file.bytes &&
                        (!folder_ || folder_->Reuse(file.name, *old->second));
    BANYAN_ASSIGN_OR_RETURN(MappedFile mapped, reuses ? std::move(*old->second) : NewFile(file));
    contents.files.push_back(std::move(mapped));
    reused.push_back(reuses && alike);
  }
  // The old files go before the new ones take any room.
  if (folder_) BANYAN_RETURN_IF_ERROR(folder_->ListTensors(*arrangement, alike));
  left.files.clear();
  left.blocks = {};
  for (size_t file = 0; file < reused.size(); ++file) {
    const std::string& start = arrangement->files[file].start;
    if (reused[file]) continue;
    BANYAN_RETURN_IF_ERROR(contents.files[file].Prepare({0, start.size()}));
    std::ranges::copy(std::as_bytes(std::span(start)), contents.files[file].data());
  }
  draft_ = std::make_unique<Draft>(version, std::move(contents), std::move(left), std::move(reused),
                                   shown_);
  return absl::OkStatus();
}

absl::Status Stage::Show() {
  BANYAN_ASSIGN_OR_RETURN(std::shared_ptr<Copy> copy,
                          std::move(*std::exchange(draft_, nullptr)).Seal());
  if (folder_) BANYAN_RETURN_IF_ERROR(folder_->Show(*copy));
  previous_ = std::exchange(shown_, std::move(copy));
  // A damaged copy has given its folder's name to the new one.
  if (previous_ && previous_->version().stamp() == shown_->version().stamp()) previous_.reset();
  return absl::OkStatus();
}

void Stage::DropDraft() {
  draft_.reset();
  if (folder_) folder_->DropDraft();
}

void Stage::Confirm(bool confirmed) const {
  if (folder_) folder_->Confirm(confirmed);
}

}  // namespace banyan::feed
