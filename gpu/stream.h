// A stream of Banyan's own. It has the highest priority, and neither waits for the program's
// default stream nor holds it up. One thread at a time may call it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "gpu/device.h"

namespace banyan::gpu {

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  static absl::StatusOr<std::shared_ptr<Stream>> Create(Device& device);
  Stream(Device& device, void* handle) : device_(device), handle_(handle) {}
  ~Stream();

  Device& device() const { return device_; }
  void* handle() const { return handle_; }

  // None of these waits. Each takes effect after the stream's earlier work.

  // The memory is zeroed. It is also freed in the stream's order.
  absl::StatusOr<Memory> Allocate(size_t bytes);
  absl::Status Copy(const void* from, void* to, size_t bytes) const;
  // `tasks` lies in pinned or device memory, and stays until the kernel has ended.
  absl::Status Launch(void* kernel, const void* tasks, size_t count) const;
  absl::Status WaitFor(const Stream& other) const;
  absl::StatusOr<std::unique_ptr<Event>> Record() const { return device_.Record(handle_); }

 private:
  absl::StatusOr<Memory> AllocateInOrder(size_t bytes);
  absl::StatusOr<Memory> AllocateAtOnce(size_t bytes);

  Device& device_;
  void* const handle_;
};

}  // namespace banyan::gpu
