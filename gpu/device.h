// A Device is one NVIDIA GPU, in the primary context that Banyan shares with the rest of the
// program. A device lasts as long as the process, and so does its pinned memory, because giving
// either back waits for all the GPU's work, the program's too. Any thread may call it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "memory/gpu_memory.h"

namespace banyan::gpu {

// The memory is freed with the last copy of its pointer.
using Memory = std::shared_ptr<std::byte>;

class Device;
class Stream;

// An Event marks a point in a stream's work.
class Event {
 public:
  Event(const Device& device, void* handle) : device_(device), handle_(handle) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  // Polls without waiting. An error comes from the work before the event.
  absl::StatusOr<bool> Reached() const;
  void* handle() const { return handle_; }

 private:
  const Device& device_;
  void* const handle_;
};

class Device final : public memory::GpuMemory {
 public:
  // Returns NotFound if there is no driver.
  static absl::StatusOr<int> Count();
  static absl::StatusOr<Device*> Open(int ordinal);
  // Returns the GPU whose memory `address` is in, if any. The driver must have been loaded.
  static std::optional<int> OwnerOf(const void* address);

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  // Returns an address such as "0000:1B:00.0", or an empty one if the driver does not say.
  const std::string& pci_address() const { return pci_address_; }
  // Some virtual GPUs cannot allocate in a stream's order.
  bool has_memory_pools() const { return has_memory_pools_; }

  // Runs `call`, which returns a CUresult, with the context current.
  absl::Status Call(std::string_view act, absl::FunctionRef<int()> call) const;

  // Returns the kernel of this name. The first call loads all kernels.
  absl::StatusOr<void*> Kernel(const char* name);

  // Allocates for programs, like cudaMalloc. Freeing the memory waits for the GPU.
  absl::StatusOr<Memory> Allocate(size_t bytes) const;
  // These two have ended when they return, so any stream may then use the memory. Neither they nor
  // freeing it wait for the program's work, where the GPU has memory pools.
  absl::StatusOr<Memory> AllocateZeroed(size_t bytes) const;
  absl::Status Clear(void* memory, size_t bytes) const;
  // Returns host memory that kernels can use too.
  absl::StatusOr<Memory> AllocatePinned(size_t bytes);

  // `stream` is a CUstream or cudaStream_t. Returns InvalidArgument for another GPU's stream.
  absl::StatusOr<std::unique_ptr<Event>> Record(void* stream) const;

  absl::StatusOr<uint64_t> IdentifyPages(const void* address, size_t bytes) const override;
  absl::StatusOr<int> ExportDmaBuf(const void* pages, size_t bytes) const override;
  absl::Status Copy(const void* from, void* to, size_t bytes) const override;

 private:
  Device(int ordinal, void* context, std::string name)
      : ordinal_(ordinal), context_(context), name_(std::move(name)) {}

  const int ordinal_;
  void* const context_;
  const std::string name_;
  std::string pci_address_;
  bool has_memory_pools_ = false;
  // The calls that wait use this stream, which the program's default stream does not hold up.
  std::shared_ptr<Stream> own_;

  std::mutex mutex_;
  void* module_ = nullptr;
  std::multimap<size_t, std::byte*> idle_pinned_;
};

// Reads --device: "cpu" gives null, "cuda:N" GPU N, and "cuda" GPU `turn` modulo their number.
absl::StatusOr<Device*> OpenNamedDevice(std::string_view name, uint32_t turn);

}  // namespace banyan::gpu
