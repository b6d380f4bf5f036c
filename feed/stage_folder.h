// A StageFolder is where a subscriber shows its versions. docs/publishing.md has its layout.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "feed/copy.h"

namespace banyan::feed {

class StageFolder {
 public:
  // Refuses a folder that another subscriber uses, that holds another feed's version, or whose
  // `current` or `model.safetensors` is somebody else's.
  static absl::StatusOr<StageFolder> Open(const std::filesystem::path& folder,
                                          const std::string& feed);

  // Returns the version that the last subscriber here left, or null. Every byte has been checked.
  std::shared_ptr<Copy> Recover();

  // A draft begins with the next four methods, in turn. BeginDraft moves the files of `spare`, or
  // else of the last draft, aside, so that Reuse can give them to the new draft.
  absl::Status BeginDraft(const Copy* spare);
  // Returns false where the file has gone, or anybody else still has it.
  bool Reuse(const std::string& name, const MappedFile& file) const;
  absl::StatusOr<model::File> Create(const std::string& name, uint64_t bytes) const;
  // Writes the listing of tensors, or with `same` keeps the old one.
  absl::Status ListTensors(const Arrangement& arrangement, bool same) const;
  void DropDraft() const;

  // Makes the draft's files the newest version, in one step.
  absl::Status Show(const Copy& copy);
  // Tells this host's readers whether the feed vouches for the shown version.
  void Confirm(bool confirmed) const;

 private:
  StageFolder(std::filesystem::path folder, model::File lock)
      : folder_(std::move(folder)), lock_(std::move(lock)) {}

  absl::StatusOr<std::shared_ptr<Copy>> Load(const std::filesystem::path& version) const;
  absl::Status Link(const std::string& name) const;
  void ClearAllBut(const std::string& shown, const std::string& previous = "") const;

  std::filesystem::path folder_;
  model::File lock_;
  std::string shown_;  // The shown version's own folder has this name.
  std::optional<model::File> facts_;
};

}  // namespace banyan::feed
