#include "gpu/stream.h"

#include "base/status.h"
#include "base/units.h"
#include "gpu/driver.h"
#include "kernels/gpu/tasks.h"

namespace banyan::gpu {

absl::StatusOr<std::shared_ptr<Stream>> Stream::Create(Device& device) {
  // Lower is more urgent, and the driver clamps it to the GPU's range.
  constexpr int kPriority = -100;
  void* handle = nullptr;
  BANYAN_RETURN_IF_ERROR(device.Call("create a stream", [&] {
    return driver().cuStreamCreateWithPriority(&handle, kNonBlockingStream, kPriority);
  }));
  return std::make_shared<Stream>(device, handle);
}

Stream::~Stream() {
  device_.Call("destroy a stream", [&] { return driver().cuStreamDestroy_v2(handle_); })
      .IgnoreError();
}

absl::StatusOr<Memory> Stream::Allocate(size_t bytes) {
  void* address = nullptr;
  BANYAN_RETURN_IF_ERROR(device_.Call("allocate " + FormatSize(bytes), [&] {
    return driver().cuMemAllocAsync(&address, bytes, handle_);
  }));
  Memory memory(static_cast<std::byte*>(address), [self =
                                                       shared_from_this()](std::byte* allocated) {
    self->device_.Call("free", [&] { return driver().cuMemFreeAsync(allocated, self->handle_); })
        .IgnoreError();
  });
  BANYAN_RETURN_IF_ERROR(device_.Call(
      "clear memory", [&] { return driver().cuMemsetD8Async(address, 0, bytes, handle_); }));
  return memory;
}

absl::Status Stream::Copy(const void* from, void* to, size_t bytes) const {
  return device_.Call("copy", [&] { return driver().cuMemcpyAsync(to, from, bytes, handle_); });
}

absl::Status Stream::Launch(void* kernel, const void* tasks, size_t count) const {
  void* argument = static_cast<void*>(&tasks);
  return device_.Call("launch a kernel", [&] {
    return driver().cuLaunchKernel(kernel, count, 1, 1, kernels::kTeamThreads, 1, 1, 0, handle_,
                                   &argument, nullptr);
  });
}

absl::Status Stream::WaitFor(const Stream& other) const {
  BANYAN_ASSIGN_OR_RETURN(const std::unique_ptr<Event> event, other.Record());
  return device_.Call("order two streams",
                      [&] { return driver().cuStreamWaitEvent(handle_, event->handle(), 0); });
}

}  // namespace banyan::gpu
