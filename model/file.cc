#include "model/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <linux/magic.h>
#include <sys/vfs.h>
#include <array>
#include <csignal>
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::model {

absl::Status FileError(int error, std::string_view act, const std::filesystem::path& path) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kUnknown,
          absl::StrCat("cannot ", act, " ", Printable(path.native()), ": ",
                       std::generic_category().message(error))};
}

absl::StatusOr<std::vector<std::string>> NamesInFolder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    names.push_back(entry->path().filename());
  if (error) return FileError(error.value(), "read", folder);
  return names;
}

absl::StatusOr<File> File::Open(const std::filesystem::path& path) {
  File file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path);
  struct stat facts{};
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &facts) != 0)
    return FileError(errno, "read", path);
  if (!S_ISREG(facts.st_mode)) return absl::DataLossError(Printable(file.name_) + " is not a file");
  file.size_ = facts.st_size;
  return file;
}

absl::StatusOr<File> File::Create(const std::filesystem::path& path) {
  File file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), path);
  if (file.descriptor_ < 0) return FileError(errno, "write", path);
  return file;
}

absl::StatusOr<File> File::Edit(const std::filesystem::path& path) {
  File file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600), path);
  if (file.descriptor_ < 0) return FileError(errno, "write", path);
  return file;
}

absl::StatusOr<File> File::CreateSized(const std::filesystem::path& path, uint64_t size) {
  return Sized({open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666), path}, size);
}

absl::StatusOr<File> File::InMemory(uint64_t size) {
  return Sized({memfd_create("banyan", MFD_CLOEXEC), "memory"}, size);
}

absl::StatusOr<File> File::Sized(File file, uint64_t size) {
  if (file.descriptor_ < 0) return FileError(errno, "write", file.name_);
  BANYAN_RETURN_IF_ERROR(file.Resize(size));
  return file;
}

absl::Status File::Resize(uint64_t size) {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0)
    return FileError(errno, "write", name_);
  size_ = size;
  return absl::OkStatus();
}

absl::Status File::SyncFolder(const std::filesystem::path& path) {
  const File folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), path);
  // Some network file systems cannot sync a folder, and need not.
  if (folder.descriptor_ >= 0 && (fsync(folder.descriptor_) == 0 || errno == EINVAL))
    return absl::OkStatus();
  return FileError(errno, "write", path);
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      name_(std::move(other.name_)),
      size_(other.size_) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::Read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t bytes =
        offset < size_ ? pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset)) : 0;
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes < 0) return FileError(errno, "read", name_);
    if (bytes == 0) return absl::DataLossError(Printable(name_) + " is cut short");
    out = out.subspan(bytes);
    offset += bytes;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadText(uint64_t offset, uint64_t bytes) const {
  if (bytes > size_) return absl::DataLossError(Printable(name_) + " is cut short");
  std::string text(bytes, '\0');
  BANYAN_RETURN_IF_ERROR(Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status File::Append(std::string_view bytes) {
  BANYAN_RETURN_IF_ERROR(Write(size_, std::as_bytes(std::span(bytes))));
  size_ += bytes.size();
  return absl::OkStatus();
}

absl::Status File::Write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return FileError(errno, "write", name_);
    done += std::max<ssize_t>(count, 0);
  }
  return absl::OkStatus();
}

void File::StartSync() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

absl::Status File::AwaitStartedSync() const {
  if (sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 || errno == ENOSYS)
    return absl::OkStatus();
  return FileError(errno, "write", name_);
}

bool File::IsLockedElsewhere() const {
  return flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

absl::Status File::MarkInUse(bool in_use) const {
  const struct flock whole{.l_type = static_cast<int16_t>(in_use ? F_RDLCK : F_UNLCK),
                           .l_whence = SEEK_SET};
  return fcntl(descriptor_, F_OFD_SETLK, &whole) == 0 ? absl::OkStatus()
                                                      : FileError(errno, "lock", name_);
}

bool File::IsAt(const std::filesystem::path& path) const {
  struct stat own{};
  struct stat there{};
  return fstat(descriptor_, &own) == 0 && stat(path.c_str(), &there) == 0 &&
         own.st_dev == there.st_dev && own.st_ino == there.st_ino;
}

std::pair<int64_t, int64_t> File::Revision() const {
  struct stat facts{};
  fstat(descriptor_, &facts);
  return {facts.st_mtim.tv_sec * 1'000'000'000 + facts.st_mtim.tv_nsec, facts.st_size};
}

// The kernel grants a write lease only on a file that is open nowhere else. Opening the file
// meanwhile sends this process a signal, so we ask for SIGURG, which is ignored by default. A lease
// can be trusted only on `kLocal`: it misses mappings on an overlay, and other hosts on a shared
// file system.
bool File::IsUnshared() const {
  constexpr std::array<int64_t, 3> kLocal = {TMPFS_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC};
  struct statfs system{};
  if (fstatfs(descriptor_, &system) != 0 || std::ranges::count(kLocal, system.f_type) == 0)
    return false;
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0 || facts.st_nlink > 1) return false;
  return fcntl(descriptor_, F_SETSIG, SIGURG) == 0 &&
         fcntl(descriptor_, F_SETLEASE, F_WRLCK) == 0 &&
         fcntl(descriptor_, F_SETLEASE, F_UNLCK) == 0;
}

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : FileError(errno, "write", name_);
}

}  // namespace banyan::model
