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
  BANYAN_ASSIGN_OR_RETURN(
      Memory memory, device_.has_memory_pools() ? AllocateInOrder(bytes) : AllocateAtOnce(bytes));
  BANYAN_RETURN_IF_ERROR(Clear(memory.get(), bytes));
  return memory;
}

absl::Status Stream::Clear(void* memory, size_t bytes) const {
  return device_.Call("clear memory",
                      [&] { return driver().cuMemsetD8Async(memory, 0, bytes, handle_); });
}

absl::Status Stream::Synchronize() const {
  return device_.Call("finish its work", [&] { return driver().cuStreamSynchronize(handle_); });
}

absl::StatusOr<Memory> Stream::AllocateInOrder(size_t bytes) {
  void* address = nullptr;
  BANYAN_RETURN_IF_ERROR(device_.Call("allocate " + FormatSize(bytes), [&] {
    return driver().cuMemAllocAsync(&address, bytes, handle_);
  }));
  return Memory(static_cast<std::byte*>(address), [self = shared_from_this()](std::byte* own) {
    self->device_.Call("free", [&] { return driver().cuMemFreeAsync(own, self->handle_); })
        .IgnoreError();
  });
}

// Freeing the memory waits for the stream, and may wait for the whole GPU.
absl::StatusOr<Memory> Stream::AllocateAtOnce(size_t bytes) {
  BANYAN_ASSIGN_OR_RETURN(Memory memory, device_.Allocate(bytes));
  std::byte* const address = memory.get();
  return Memory(address, [self = shared_from_this(),
                          memory = std::move(memory)](std::byte* /*same*/) mutable {
    self->Synchronize().IgnoreError();
    memory.reset();
  });
}

absl::Status Stream::Copy(const void* from, void* to, size_t bytes) const {
  return device_.Call("copy", [&] { return driver().cuMemcpyAsync(to, from, bytes, handle_); });
}

absl::Status Stream::Launch(const char* kernel, const void* tasks, size_t count,
                            uint32_t slices) const {
  BANYAN_ASSIGN_OR_RETURN(void* const function, device_.Kernel(kernel));
  void* argument = static_cast<void*>(&tasks);
  return device_.Call("launch a kernel", [&] {
    return driver().cuLaunchKernel(function, count, slices, 1, kernels::kTeamThreads, 1, 1, 0,
                                   handle_, &argument, nullptr);
  });
}

absl::Status Stream::WaitFor(const Stream& other) const {
  BANYAN_ASSIGN_OR_RETURN(const std::unique_ptr<Event> event, other.Record());
  return device_.Call("order two streams",
                      [&] { return driver().cuStreamWaitEvent(handle_, event->handle(), 0); });
}

}  // namespace banyan::gpu
