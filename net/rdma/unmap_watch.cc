#include "net/rdma/unmap_watch.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <thread>

#include "base/status.h"
#include "net/io/signals_blocked.h"

namespace banyan::net {
namespace {

// This is UFFD_USER_MODE_ONLY of Linux 5.11, with which the call needs no privilege.
constexpr int kUserModeOnly = 1;

uintptr_t PageBytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

AddressRange AddressRange::WholePages() const {
  const uintptr_t mask = PageBytes() - 1;
  return {begin & ~mask, (end + mask) & ~mask};
}

absl::StatusOr<UnmapWatch*> UnmapWatch::OfThisProcess() {
  static std::mutex mutex;
  static UnmapWatch* watch = nullptr;
  static pid_t process = 0;  // A forked child inherits neither the thread nor what is watched.
  const std::lock_guard lock(mutex);
  if (process == getpid()) return watch;
  std::unique_ptr<UnmapWatch> fresh(new UnmapWatch);
  if (absl::Status status = fresh->Start(); !status.ok()) {
    if (fresh->descriptor_ >= 0) close(fresh->descriptor_);
    return status;
  }
  process = getpid();
  return watch = fresh.release();
}

absl::Status UnmapWatch::Start() {
  descriptor_ = static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | kUserModeOnly));
  uffdio_api api{
      .api = UFFD_API,
      .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  if (descriptor_ < 0 || ioctl(descriptor_, UFFDIO_API, &api) != 0) {
    return absl::ErrnoToStatus(errno, "userfaultfd");
  }
  void* own =
      mmap(nullptr, PageBytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (own == MAP_FAILED) return absl::ErrnoToStatus(errno, "mmap");
  own_page_ = AddressRange::Of(own, PageBytes());
  if (!Register(own_page_)) {
    munmap(own, PageBytes());
    return absl::UnimplementedError("userfaultfd has no write protection in this kernel");
  }
  const SignalsBlocked blocked;
  std::thread([this] {
    pthread_setname_np(pthread_self(), "banyan-unmaps");
    for (pollfd wanted{descriptor_, POLLIN}; (wanted.revents & POLLNVAL) == 0;) {
      if (poll(&wanted, 1, -1) > 0) ReadReports();
    }
  }).detach();
  return absl::OkStatus();
}

// In this mode the kernel reports faults only on pages that have been write-protected, and none is.
bool UnmapWatch::Register(AddressRange pages) const {
  uffdio_register request{.range = {pages.begin, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(descriptor_, UFFDIO_REGISTER, &request) == 0;
}

// Whole mappings are watched, since watching a part would split one, and mremap then refuses it.
bool UnmapWatch::Watch(AddressRange range) const {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; range.begin < range.end && std::getline(maps, line);) {
    AddressRange mapping;
    char dash = 0;
    std::string permissions;
    std::string unused;
    uint64_t inode = 0;
    std::istringstream fields(line);
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> permissions >> unused >> unused >>
        std::dec >> inode;
    if (!fields) return false;
    if (mapping.end <= range.begin) continue;
    if (mapping.begin > range.begin || !permissions.ends_with('p') || inode != 0 ||
        !Register(mapping))
      return false;
    range.begin = mapping.end;
  }
  return range.begin >= range.end;
}

// Reading lets the unmapping thread go on, so the lock must cover both the read and its record.
void UnmapWatch::ReadReports() {
  const std::lock_guard lock(mutex_);
  for (uffd_msg report{}; read(descriptor_, &report, sizeof report) > 0;) {
    const auto& remap = report.arg.remap;
    lost_[count_++ % lost_.size()] =
        report.event == UFFD_EVENT_REMAP
            ? AddressRange{remap.from, remap.from + remap.len}
            : AddressRange{report.arg.remove.start, report.arg.remove.end};
  }
}

bool UnmapWatch::CatchUp(uint64_t& cursor, absl::FunctionRef<void(AddressRange)> lost) {
  // Addresses can be handed out again before their unmapping has been reported. In that interval
  // the kernel refuses this request, which otherwise does nothing.
  uffdio_writeprotect probe{.range = {own_page_.begin, own_page_.size()}};
  const bool settled = ioctl(descriptor_, UFFDIO_WRITEPROTECT, &probe) == 0;

  std::unique_lock lock(mutex_);
  // `lost` may free watched memory, so what comes in meanwhile waits for the next call.
  for (const uint64_t end = count_; cursor < end; lock.lock()) {
    const bool overrun = count_ - cursor > lost_.size();
    const AddressRange range =
        overrun ? AddressRange{0, UINTPTR_MAX} : lost_[cursor % lost_.size()];
    cursor = overrun ? count_ : cursor + 1;
    lock.unlock();
    lost(range);
  }
  return settled;
}

}  // namespace banyan::net
