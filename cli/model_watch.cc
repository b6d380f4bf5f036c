#include "cli/model_watch.h"

#include <sys/stat.h>

#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"

namespace banyan::cli {
namespace {

// A writer pauses between a folder's files.
constexpr absl::Duration kFolderSettles = absl::Seconds(1);

}  // namespace

absl::StatusOr<ModelWatch> ModelWatch::Start(const std::filesystem::path& path) {
  BANYAN_ASSIGN_OR_RETURN(WriteWatch writes, WriteWatch::Start(path));
  return ModelWatch(path, std::move(writes));
}

ModelWatch::State ModelWatch::Look() const {
  State state;
  const auto add = [&](const std::string& name, const std::filesystem::path& path) {
    struct stat facts{};
    stat(path.c_str(), &facts);
    state[name] = {facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
  };
  add("", path_);
  for (const std::string& name : model::ListFolder(path_).value_or(std::vector<std::string>()))
    add(name, path_ / name);
  return state;
}

bool ModelWatch::HasChanged(absl::Time now) {
  const bool writing = writes_->IsBeingWritten();
  State state = Look();
  if (state != seen_) {
    // A folder that has been replaced needs a watch of its own.
    if (state.size() > 1 && std::get<0>(state[""]) != std::get<0>(seen_[""])) {
      if (absl::StatusOr<WriteWatch> anew = WriteWatch::Start(path_); anew.ok())
        writes_ = std::make_unique<WriteWatch>(*std::move(anew));
    }
    seen_ = std::move(state);
    seen_at_ = now;
    return false;
  }
  if (writing || (seen_.size() > 1 && now - seen_at_ < kFolderSettles)) return false;
  return std::exchange(settled_, seen_) != seen_;
}

// A writer that has paused between two shards would otherwise give a mix of two steps.
absl::Status ModelWatch::CheckAllShardsAreNew(const feed::PublishedFiles& files) const {
  if (loaded_.empty() || std::get<0>(loaded_.at("")) != std::get<0>(seen_.at("")))
    return absl::OkStatus();
  const std::string* old = nullptr;
  const std::string* fresh = nullptr;
  for (const std::string& name : files.share().files) {
    if (name.ends_with(model::kIndexEnding) || !seen_.contains(name)) continue;
    const bool same = loaded_.contains(name) && loaded_.at(name) == seen_.at(name);
    const bool of_earlier_save = !writes_->saved().empty() && !writes_->saved().contains(name);
    (same || of_earlier_save ? old : fresh) = &name;
  }
  if (old == nullptr || fresh == nullptr) return absl::OkStatus();
  return Invalid(Quoted(*fresh), " has been saved anew, but ", Quoted(*old), " has not");
}

absl::StatusOr<std::shared_ptr<feed::PublishedFiles>> ModelWatch::Load() {
  BANYAN_ASSIGN_OR_RETURN(std::shared_ptr<feed::PublishedFiles> files,
                          feed::PublishedFiles::Open(path_));
  BANYAN_RETURN_IF_ERROR(CheckAllShardsAreNew(*files));
  BANYAN_RETURN_IF_ERROR(files->Load());
  if (Look() != seen_) return Invalid(Printable(path_.native()), " is still being written");
  loaded_ = seen_;
  writes_->ForgetSaved();
  return files;
}

}  // namespace banyan::cli
