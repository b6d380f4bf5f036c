// A Stream is a CUDA stream of Banyan's own. It has the highest priority, and neither waits for the
// program's default stream nor holds it up. Any thread may call it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "gpu/device.h"

namespace banyan::gpu {

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  static absl::StatusOr<std::shared_ptr<Stream>> Create(Device& device);
  Stream(Device& device, void* handle) : device_(device), handle_(handle) {}
  ~Stream();

  Device& device() const { return device_; }
  void* handle() const { return handle_; }

  // Only Synchronize waits. The other calls take effect after the stream's earlier work.

  // Returns zeroed memory, which is also freed in the stream's order.
  absl::StatusOr<Memory> Allocate(size_t bytes);
  absl::Status Copy(const void* from, void* to, size_t bytes) const;
  absl::Status Clear(void* memory, size_t bytes) const;
  // `tasks` lies in pinned memory, and stays until its kernels have ended.
  template <typename Task>
  absl::Status Launch(std::span<const Task> tasks) const {
    uint32_t slices = 0;
    for (const Task& task : tasks) slices = std::max(slices, task.slices());
    if (slices > 0)
      BANYAN_RETURN_IF_ERROR(Launch(Task::kSlices, tasks.data(), tasks.size(), slices));
    if constexpr (requires { Task::kChunks; }) {
      if (std::ranges::any_of(tasks, [](const Task& task) { return task.needs_chunk(); }))
        return Launch(Task::kChunks, tasks.data(), tasks.size(), 1);
    }
    return absl::OkStatus();
  }
  absl::Status WaitFor(const Stream& other) const;
  absl::StatusOr<std::unique_ptr<Event>> Record() const { return device_.Record(handle_); }

  absl::Status Synchronize() const;

 private:
  absl::Status Launch(const char* kernel, const void* tasks, size_t count, uint32_t slices) const;
  absl::StatusOr<Memory> AllocateInOrder(size_t bytes);
  absl::StatusOr<Memory> AllocateAtOnce(size_t bytes);

  Device& device_;
  void* const handle_;
};

}  // namespace banyan::gpu
