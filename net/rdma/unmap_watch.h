// An UnmapWatch tells which addresses have lost their pages, by munmap, mremap, brk or madvise. A
// registration holds on to pages, so it is stale from then on. The kernel reports through a
// userfaultfd, which works with every allocator and replaces no function.
//
// A thread that unmaps watched memory waits until its report has been read. So a process has one
// watch, with a thread of its own, until it exits. Any thread may call it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace banyan::net {

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static AddressRange Of(const void* data, size_t size) {
    return {reinterpret_cast<uintptr_t>(data), reinterpret_cast<uintptr_t>(data) + size};
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* data() const { return reinterpret_cast<void*>(begin); }
  size_t size() const { return end - begin; }
  bool Overlaps(const AddressRange& other) const { return begin < other.end && other.begin < end; }
  AddressRange WholePages() const;

  auto operator<=>(const AddressRange&) const = default;
};

class UnmapWatch {
 public:
  // Fails where the kernel or a seccomp profile forbids it.
  static absl::StatusOr<UnmapWatch*> OfThisProcess();

  // Returns false for all but private memory with no file. Others' pages can be taken away
  // unreported, through the file or another mapping.
  bool Watch(AddressRange range) const;

  // Reports what was lost since `cursor`, and moves it. A reader that has fallen far behind is told
  // that everything was. Returns false where another thread is unmapping now, so more is to come.
  bool CatchUp(uint64_t& cursor, absl::FunctionRef<void(AddressRange)> lost);

 private:
  UnmapWatch() = default;

  absl::Status Start();
  bool Register(AddressRange pages) const;
  void ReadReports();

  int descriptor_ = -1;
  AddressRange own_page_;

  // Whoever holds the mutex must not allocate or free, which could wait for a report to be read.
  std::mutex mutex_;
  std::array<AddressRange, 1024> lost_;
  uint64_t count_ = 0;
};

}  // namespace banyan::net
