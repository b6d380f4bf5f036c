#include "feed/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/status.h"
#include "base/units.h"
#include "net/io/signals_blocked.h"

namespace banyan::feed {
namespace {

// Allocating all of a large file at once would take so long that the member passed for frozen.
constexpr uint64_t kExtentBytes = kMiB;
// The value is MADV_POPULATE_WRITE of Linux 5.14. Older kernels refuse it, and fault page by page.
constexpr int kPopulateWrite = 23;
constexpr uint64_t kSyncedAtOnce = kMiB;
// The disk may be this far behind. Otherwise the last sync could take as long as the whole file.
constexpr uint64_t kMaxUnsynced = 32 * kMiB;

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Map(model::File file, bool writable) {
  void* const data = file.size() == 0
                         ? nullptr
                         : mmap(nullptr, file.size(), PROT_READ | (writable ? PROT_WRITE : 0),
                                MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) return model::FileError(errno, "map", file.name());
  return MappedFile(std::make_unique<Mapping>(std::move(file), static_cast<std::byte*>(data)),
                    writable);
}

MappedFile::MappedFile(std::unique_ptr<Mapping> mapping, bool writable)
    : mapping_(std::move(mapping)),
      writable_(writable),
      revision_(file().Revision()),
      allocated_((file().size() + kExtentBytes - 1) / kExtentBytes) {}

MappedFile::Mapping::~Mapping() {
  if (data != nullptr) munmap(data, file.size());
}

// Freeing gigabytes takes so long that the member would pass for frozen.
MappedFile::~MappedFile() {
  if (mapping_ == nullptr || file().size() < 256 * kMiB) return;
  const net::SignalsBlocked blocked;
  std::thread([closed = std::move(mapping_)] {}).detach();
}

absl::Status MappedFile::Prepare(model::Interval bytes) {
  for (uint64_t first = bytes.first / kExtentBytes * kExtentBytes; first < bytes.end;
       first += kExtentBytes) {
    if (allocated_[first / kExtentBytes]) continue;
    const uint64_t size = std::min(kExtentBytes, file().size() - first);
    if (const int error = posix_fallocate(file().descriptor(), static_cast<off_t>(first),
                                          static_cast<off_t>(size));
        error != 0)
      return model::FileError(error, "write", file().name());
    madvise(data() + first, size, kPopulateWrite);
    allocated_[first / kExtentBytes] = true;
  }
  const uint64_t before = std::exchange(written_, written_ + bytes.size());
  const auto has_passed = [&](uint64_t period) { return written_ / period > before / period; };
  if (has_passed(kMaxUnsynced)) BANYAN_RETURN_IF_ERROR(file().AwaitStartedSync());
  if (has_passed(kSyncedAtOnce)) file().StartSync();
  return absl::OkStatus();
}

// Writes to a mapping need not change the file's time, by which loaders tell versions apart.
absl::Status MappedFile::Seal() {
  struct stat facts{};
  const int descriptor = file().descriptor();
  if (fstat(descriptor, &facts) == 0)
    fchmod(descriptor, facts.st_mode & (S_IRUSR | S_IRGRP | S_IROTH));
  futimens(descriptor, nullptr);
  BANYAN_RETURN_IF_ERROR(file().Sync());
  revision_ = file().Revision();
  return absl::OkStatus();
}

}  // namespace banyan::feed
