#include "feed/stage_folder.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "model/model_folder.h"

namespace banyan::feed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCurrent = "current";
constexpr std::string_view kOwn = ".banyan-";  // A subscriber's other files start with this.
constexpr std::string_view kLock = ".banyan-lock";
constexpr std::string_view kFeed = ".banyan-feed";
constexpr std::string_view kDraft = ".banyan-draft";
constexpr std::string_view kSpare = ".banyan-spare";
constexpr std::string_view kNewLink = ".banyan-link";
// A version's own folder has these entries. Python's subscribers read the first three.
constexpr std::string_view kFiles = "files";
constexpr std::string_view kListing = "tensors.json";
constexpr std::string_view kFacts = "version.json";
constexpr std::string_view kRecord = "record";

std::string NameOf(const proto::Version& version) {
  return absl::StrCat(kOwn, "version-", version.number(), "-", version.stamp());
}

// Returns the first name in the link's target, or an empty string.
std::string TargetOf(const fs::path& link) {
  std::error_code ignored;
  const fs::path target = fs::read_symlink(link, ignored);
  return target.empty() ? "" : target.begin()->native();
}

absl::Status WriteFile(const fs::path& path, std::string_view bytes) {
  BANYAN_ASSIGN_OR_RETURN(model::File file, model::File::Create(path));
  BANYAN_RETURN_IF_ERROR(file.Append(bytes));
  return file.Sync();
}

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  BANYAN_ASSIGN_OR_RETURN(const model::File file, model::File::Open(path));
  return file.ReadText(0, file.size());
}

// The metadata stays as the text that Python wrote, and is for Python to read. That may have NaN,
// which our parser would refuse, or integers beyond 64 bits, which it would round.
std::string FactsOf(const Copy& copy) {
  const proto::Version& version = copy.version();
  const auto stamp_of = [&](std::string* out, uint32_t part) {
    absl::StrAppend(out, copy.changed_at()[part]);
  };
  return absl::StrCat(R"({"metadata": )", version.metadata().empty() ? "{}" : version.metadata(),
                      R"(, "changed_at": [)",
                      absl::StrJoin(copy.arrangement().tensors, ",", stamp_of), "]}\n");
}

std::string RecordOf(const Copy& copy) {
  proto::StagedVersion record;
  *record.mutable_version() = copy.version();
  record.set_manifest(copy.manifest().body());
  if (const auto& selection = copy.arrangement().selection) record.set_selection(selection->body());
  for (const auto& [part, box, checksum] : copy.contents().blocks) {
    model::AppendRegion(part, box, *record.mutable_blocks());
    record.add_checksums(checksum);
  }
  record.mutable_changed_at()->Assign(copy.changed_at().begin(), copy.changed_at().end());
  return record.SerializeAsString();
}

}  // namespace

absl::StatusOr<StageFolder> StageFolder::Open(const fs::path& folder, const std::string& feed) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return model::FileError(error.value(), "make", folder);
  std::string shown;
  for (const std::string_view link : {model::kWeightsFile, kCurrent}) {
    if (!fs::exists(fs::symlink_status(folder / link, error))) continue;
    shown = TargetOf(folder / link);
    if (!shown.starts_with(kOwn))
      return Invalid(Printable((folder / link).native()), " exists, and no subscriber made it");
  }
  BANYAN_ASSIGN_OR_RETURN(model::File lock, model::File::CreateSized(folder / kLock, 0));
  if (lock.IsLockedElsewhere())
    return Invalid("another subscriber is using ", Printable(folder.native()));
  if (shown.empty()) BANYAN_RETURN_IF_ERROR(WriteFile(folder / kFeed, feed));
  BANYAN_ASSIGN_OR_RETURN(const std::string owner, ReadFile(folder / kFeed));
  if (owner != feed)
    return Invalid(Printable(folder.native()), " holds a version of feed ", Quoted(owner));
  StageFolder opened(folder, std::move(lock));
  opened.shown_ = shown;
  // The last subscriber may have ended between the two links.
  if (fs::is_directory(folder / shown / kFiles, error) && !shown.empty())
    BANYAN_RETURN_IF_ERROR(opened.Link(shown));
  opened.ClearAllBut(shown);
  return opened;
}

// In format 1, a version is one file with no checksums. It stays until the feed brings the next.
std::shared_ptr<Copy> StageFolder::Recover() {
  std::error_code ignored;
  if (shown_.empty() || !fs::is_directory(folder_ / shown_, ignored)) return nullptr;
  absl::StatusOr<std::shared_ptr<Copy>> copy = Load(folder_ / shown_);
  absl::StatusOr<model::File> facts = model::File::Open(folder_ / shown_ / kFacts);
  if (copy.ok() && facts.ok()) {
    facts_.emplace(*std::move(facts));
    return *std::move(copy);
  }
  Log(absl::StrCat("warning: the version in ", Printable(folder_.native()),
                   " does not match its publisher's checksums, and will be fetched again"));
  for (const std::string_view link : {kCurrent, model::kWeightsFile})
    fs::remove(folder_ / link, ignored);
  shown_.clear();
  ClearAllBut("");
  return nullptr;
}

absl::StatusOr<std::shared_ptr<Copy>> StageFolder::Load(const fs::path& version) const {
  const auto damaged = [] { return absl::DataLossError("its record is damaged"); };
  BANYAN_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(version / kRecord));
  proto::StagedVersion record;
  if (!record.ParseFromString(bytes) || NameOf(record.version()) != version.filename())
    return damaged();
  Contents contents;
  BANYAN_ASSIGN_OR_RETURN(
      contents.arrangement,
      Arrangement::Of(net::Document(record.manifest()),
                      record.has_selection() ? std::optional(net::Document(record.selection()))
                                             : std::nullopt));
  const Arrangement& arrangement = *contents.arrangement;
  for (const Arrangement::File& each : arrangement.files) {
    BANYAN_ASSIGN_OR_RETURN(model::File file, model::File::Open(version / kFiles / each.name));
    if (file.size() != each.bytes) return damaged();
    BANYAN_ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Map(std::move(file), false));
    contents.files.push_back(std::move(mapped));
  }
  BANYAN_ASSIGN_OR_RETURN(model::Regions blocks, model::DecodeRegions(record.blocks()));
  if (arrangement.manifest.digest() != record.version().manifest() ||
      std::ssize(blocks) != record.checksums_size() ||
      std::ssize(arrangement.parts) != record.changed_at_size() ||
      ReadFile(version / kListing).value_or("") != arrangement.listing)
    return damaged();
  for (auto& [part, box] : blocks) {
    if (part >= arrangement.parts.size() || !model::Contains(arrangement.parts[part].box, box))
      return damaged();
    contents.Add(
        {part, std::move(box), record.checksums(static_cast<int>(contents.blocks.size()))});
  }
  auto copy = std::make_shared<Copy>(
      record.version(), std::move(contents),
      std::vector<uint64_t>(record.changed_at().begin(), record.changed_at().end()));
  BANYAN_RETURN_IF_ERROR(copy->CheckAll());
  return copy;
}

absl::Status StageFolder::BeginDraft(const Copy* spare) {
  std::error_code error;
  fs::remove_all(folder_ / kSpare, error);
  const std::string name = spare != nullptr ? NameOf(spare->version()) : std::string(kDraft);
  fs::rename(folder_ / name, folder_ / kSpare, error);
  fs::remove_all(folder_ / kDraft, error);
  fs::create_directories(folder_ / kDraft / kFiles, error);
  return error ? model::FileError(error.value(), "make", folder_ / kDraft) : absl::OkStatus();
}

bool StageFolder::Reuse(const std::string& name, const MappedFile& file) const {
  const fs::path from = folder_ / kSpare / kFiles / name;
  const fs::path to = folder_ / kDraft / kFiles / name;
  if (!file.file().IsAt(from) || !file.IsReusable()) return false;
  std::error_code error;
  fs::create_directories(to.parent_path(), error);
  fs::rename(from, to, error);
  return !error;
}

absl::StatusOr<model::File> StageFolder::Create(const std::string& name, uint64_t bytes) const {
  const fs::path path = folder_ / kDraft / kFiles / name;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  return model::File::CreateSized(path, bytes);
}

absl::Status StageFolder::ListTensors(const Arrangement& arrangement, bool same) const {
  std::error_code error;
  if (same) fs::rename(folder_ / kSpare / kListing, folder_ / kDraft / kListing, error);
  const bool kept = same && !error;
  fs::remove_all(folder_ / kSpare, error);
  return kept ? absl::OkStatus() : WriteFile(folder_ / kDraft / kListing, arrangement.listing);
}

void StageFolder::DropDraft() const {
  std::error_code ignored;
  for (const std::string_view name : {kDraft, kSpare}) fs::remove_all(folder_ / name, ignored);
}

// The last version keeps its names until the next draft begins, so that a loader that is still
// opening its files finds them.
absl::Status StageFolder::Show(const Copy& copy) {
  const fs::path draft = folder_ / kDraft;
  BANYAN_RETURN_IF_ERROR(WriteFile(draft / kRecord, RecordOf(copy)));
  BANYAN_RETURN_IF_ERROR(WriteFile(draft / kFacts, FactsOf(copy)));
  BANYAN_RETURN_IF_ERROR(model::File::SyncFolder(draft / kFiles));
  BANYAN_RETURN_IF_ERROR(model::File::SyncFolder(draft));
  BANYAN_ASSIGN_OR_RETURN(model::File facts, model::File::Open(draft / kFacts));
  facts.MarkInUse(true).IgnoreError();
  const std::string name = NameOf(copy.version());
  std::error_code error;
  // A damaged copy of the same version may be there.
  fs::remove_all(folder_ / name, error);
  fs::rename(draft, folder_ / name, error);
  if (error) return model::FileError(error.value(), "write", folder_ / name);
  BANYAN_RETURN_IF_ERROR(Link(name));
  facts_.emplace(std::move(facts));
  const std::string previous = std::exchange(shown_, name);
  ClearAllBut(name, fs::is_directory(folder_ / previous, error) ? previous : "");
  return absl::OkStatus();
}

absl::Status StageFolder::Link(const std::string& name) const {
  const fs::path files = fs::path(name) / kFiles;
  for (const auto& [link, target] :
       {std::pair(kCurrent, files), std::pair(model::kWeightsFile, files / model::kWeightsFile)}) {
    std::error_code error;
    fs::remove(folder_ / kNewLink, error);
    if (!fs::exists(folder_ / target, error)) {
      fs::remove(folder_ / link, error);
    } else if (fs::create_symlink(target, folder_ / kNewLink, error); !error) {
      fs::rename(folder_ / kNewLink, folder_ / link, error);
    }
    if (error) return model::FileError(error.value(), "write", folder_ / link);
  }
  return model::File::SyncFolder(folder_);
}

// Only Python's readers ask, and their folder is local, where locks work.
void StageFolder::Confirm(bool confirmed) const {
  if (facts_) facts_->MarkInUse(confirmed).IgnoreError();
}

// Whoever has an older version open keeps it.
void StageFolder::ClearAllBut(const std::string& shown, const std::string& previous) const {
  std::error_code ignored;
  for (const std::string& found :
       model::NamesInFolder(folder_).value_or(std::vector<std::string>())) {
    if (found.starts_with(kOwn) && found != shown && found != previous && found != kLock &&
        found != kFeed)
      fs::remove_all(folder_ / found, ignored);
  }
}

}  // namespace banyan::feed
