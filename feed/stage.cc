#include "feed/stage.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::feed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLink = "model.safetensors";
constexpr std::string_view kOwn = ".banyan-";  // Starts the names of all its other files.
constexpr std::string_view kLock = ".banyan-lock";
constexpr std::string_view kFeed = ".banyan-feed";
constexpr std::string_view kPartial = ".banyan-partial";
constexpr std::string_view kNewLink = ".banyan-link";

// Python's subscribers read the number from this.
std::string NameOf(const proto::Version& version) {
  return absl::StrCat(kOwn, "version-", version.number(), "-", version.stamp());
}

std::string SumsOf(const std::string& name) { return name + ".crc32c"; }

ImagePtr Whole(proto::Version version, model::File file, BlockSums sums) {
  version.set_bytes(file.size());
  return std::make_shared<Image>(version, std::move(file), net::ByteRanges({0, version.bytes()}),
                                 std::move(sums));
}

absl::Status Verify(const Image& image) {
  std::vector<std::byte> buffer(kMiB);
  const uint64_t bytes = image.version().bytes();
  for (uint64_t offset = 0; offset < bytes; offset += buffer.size()) {
    BANYAN_RETURN_IF_ERROR(image.ReadChecked(
        offset, std::span(buffer).first(std::min(buffer.size(), bytes - offset))));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Stage> Stage::InFolder(const fs::path& folder, const std::string& feed) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return model::FileError(error.value(), "make", folder);
  Stage stage;
  stage.folder_ = folder;
  const bool shows = fs::exists(fs::symlink_status(folder / kLink, error));
  if (shows && !fs::read_symlink(folder / kLink, error).native().starts_with(kOwn))
    return Invalid(Printable((folder / kLink).native()), " exists, and no subscriber made it");
  BANYAN_ASSIGN_OR_RETURN(model::File lock, model::File::CreateSized(folder / kLock, 0));
  if (stage.lock_.emplace(std::move(lock)).IsLockedElsewhere())
    return Invalid("another subscriber is using ", Printable(folder.native()));
  if (!shows) {
    BANYAN_ASSIGN_OR_RETURN(model::File note, model::File::Create(folder / kFeed));
    BANYAN_RETURN_IF_ERROR(note.Append(feed));
    BANYAN_RETURN_IF_ERROR(note.Sync());
    stage.ClearAllBut("");
    return stage;
  }
  BANYAN_ASSIGN_OR_RETURN(const model::File note, model::File::Open(folder / kFeed));
  BANYAN_ASSIGN_OR_RETURN(const std::string owner, note.ReadText(0, note.size()));
  if (owner != feed)
    return Invalid(Printable(folder.native()), " holds a version of feed ", Quoted(owner));
  stage.recovered_ = stage.Recover();
  return stage;
}

// One that has no sums stays where it is, until the feed brings the next.
ImagePtr Stage::Recover() const {
  std::error_code error;
  const std::string name = fs::read_symlink(folder_ / kLink, error);
  ClearAllBut(name);
  const std::array<std::string_view, 4> words = absl::StrSplit(name, '-');
  uint64_t number = 0;
  uint64_t stamp = 0;
  if (!absl::SimpleAtoi(words[2], &number) || !absl::SimpleAtoi(words[3], &stamp)) return nullptr;
  absl::StatusOr<model::File> file = model::File::Open(folder_ / name);
  const absl::StatusOr<model::File> noted = model::File::Open(folder_ / SumsOf(name));
  if (!file.ok() || !noted.ok()) return nullptr;
  std::optional<BlockSums> sums =
      BlockSums::Decode(noted->ReadText(0, noted->size()).value_or(""), file->size());
  proto::Version version;
  version.set_number(number);
  version.set_stamp(stamp);
  ImagePtr image = sums ? Whole(version, *std::move(file), *std::move(sums)) : nullptr;
  if (image && Verify(*image).ok()) return image;
  Log(absl::StrCat("warning: version ", number, " in ", Printable(folder_.native()),
                   " does not match its publisher's checksums, and will be fetched again"));
  fs::remove(folder_ / kLink, error);
  ClearAllBut("");
  return nullptr;
}

// Only Python's readers ask, and their folder is local, where locks work.
void Stage::Confirm(const Image& image) { image.file().MarkInUse(true).IgnoreError(); }

void Stage::Withdraw(const Image& image) { image.file().MarkInUse(false).IgnoreError(); }

void Stage::DropPartial() const {
  std::error_code ignored;
  if (lock_) fs::remove(folder_ / kPartial, ignored);
}

absl::StatusOr<model::File> Stage::Begin(const proto::Version& version) const {
  if (!lock_) return model::File::InMemory(version.bytes());
  DropPartial();
  return model::File::CreateSized(folder_ / kPartial, version.bytes());
}

absl::StatusOr<ImagePtr> Stage::Show(const proto::Version& version, model::File file,
                                     BlockSums sums) const {
  if (!lock_) return Whole(version, std::move(file), std::move(sums));
  BANYAN_RETURN_IF_ERROR(file.Sync());
  const std::string name = NameOf(version);
  BANYAN_ASSIGN_OR_RETURN(model::File noted, model::File::Create(folder_ / SumsOf(name)));
  BANYAN_RETURN_IF_ERROR(noted.Append(sums.Encoded()));
  BANYAN_RETURN_IF_ERROR(noted.Sync());
  ImagePtr image = Whole(version, std::move(file), std::move(sums));
  Confirm(*image);
  std::error_code error;
  fs::remove(folder_ / kNewLink, error);
  fs::permissions(folder_ / kPartial,
                  fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write,
                  fs::perm_options::remove, error);
  fs::rename(folder_ / kPartial, folder_ / name, error);
  if (!error) fs::create_symlink(name, folder_ / kNewLink, error);
  if (!error) fs::rename(folder_ / kNewLink, folder_ / kLink, error);
  if (error) return model::FileError(error.value(), "write", folder_ / kLink);
  ClearAllBut(name);
  return image;
}

// Whoever has an older version open keeps it.
void Stage::ClearAllBut(const std::string& name) const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string found = entry->path().filename();
    std::error_code ignored;
    if (found.starts_with(kOwn) && found != name && found != SumsOf(name) && found != kLock &&
        found != kFeed)
      fs::remove(entry->path(), ignored);
  }
}

}  // namespace banyan::feed
