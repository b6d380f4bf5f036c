#include "gpu/device.h"

#include <array>

#include "absl/hash/hash.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "gpu/driver.h"
#include "gpu/stream.h"
#include "kernels/gpu/image.h"

namespace banyan::gpu {

Event::~Event() {
  device_.Call("destroy an event", [&] { return driver().cuEventDestroy_v2(handle_); })
      .IgnoreError();
}

absl::StatusOr<bool> Event::Reached() const {
  int result = 0;
  BANYAN_RETURN_IF_ERROR(device_.Call("finish its work", [&] {
    result = driver().cuEventQuery(handle_);
    return result == kNotReady ? 0 : result;
  }));
  return result == 0;
}

absl::StatusOr<int> Device::Count() {
  BANYAN_RETURN_IF_ERROR(LoadDriver());
  BANYAN_RETURN_IF_ERROR(Check("start", driver().cuInit(0)));
  int count = 0;
  BANYAN_RETURN_IF_ERROR(Check("count the GPUs", driver().cuDeviceGetCount(&count)));
  return count;
}

absl::StatusOr<Device*> Device::Open(int ordinal) {
  BANYAN_ASSIGN_OR_RETURN(const int count, Count());
  if (ordinal < 0 || ordinal >= count) {
    return Invalid("there is no GPU ", ordinal, ": this process sees ", Counted(count, "GPU"));
  }
  static std::mutex mutex;
  static auto* const devices = new std::map<int, Device*>;
  const std::lock_guard lock(mutex);
  Device*& opened = (*devices)[ordinal];
  if (opened != nullptr) return opened;
  int device = 0;
  std::array<char, 256> name{};
  void* context = nullptr;
  const std::string act = absl::StrCat("open GPU ", ordinal);
  BANYAN_RETURN_IF_ERROR(Check(act, driver().cuDeviceGet(&device, ordinal)));
  BANYAN_RETURN_IF_ERROR(Check(act, driver().cuDeviceGetName(name.data(), name.size(), device)));
  BANYAN_RETURN_IF_ERROR(Check(act, driver().cuDevicePrimaryCtxRetain(&context, device)));
  std::unique_ptr<Device> fresh(new Device(ordinal, context, name.data()));
  if (driver().cuDeviceGetPCIBusId(name.data(), name.size(), device) == 0)
    fresh->pci_address_ = name.data();
  int pools = 0;
  driver().cuDeviceGetAttribute(&pools, kMemoryPoolsAttribute, device);
  fresh->has_memory_pools_ = pools != 0;
  BANYAN_ASSIGN_OR_RETURN(fresh->own_, Stream::Create(*fresh));
  return opened = fresh.release();
}

std::optional<int> Device::OwnerOf(const void* address) {
  unsigned type = 0;
  int ordinal = 0;
  std::array<int, 2> attributes = {kMemoryTypeAttribute, kOrdinalAttribute};
  std::array<void*, 2> values = {&type, &ordinal};
  // The call gives zeros for memory that CUDA does not know, and fails before CUDA is initialised.
  if (driver().cuPointerGetAttributes(2, attributes.data(), values.data(), address) != 0 ||
      type != kDeviceMemoryType) {
    return std::nullopt;
  }
  return ordinal;
}

absl::Status Device::Call(std::string_view act, absl::FunctionRef<int()> call) const {
  int result = driver().cuCtxPushCurrent_v2(context_);
  if (result == 0) {
    // While any thread captures a graph, the default mode forbids others to query an event.
    int mode = kRelaxedCapture;
    driver().cuThreadExchangeStreamCaptureMode(&mode);
    result = call();
    driver().cuThreadExchangeStreamCaptureMode(&mode);
    void* popped = nullptr;
    driver().cuCtxPopCurrent_v2(&popped);
  }
  return result == 0 ? absl::OkStatus() : Check(absl::StrCat(act, " on GPU ", ordinal_), result);
}

absl::StatusOr<void*> Device::Kernel(const char* name) {
  if (kernels::KernelImage().empty()) {
    return absl::FailedPreconditionError("this Banyan was built without CUDA (BANYAN_CUDA=none)");
  }
  const std::lock_guard lock(mutex_);
  void* kernel = nullptr;
  BANYAN_RETURN_IF_ERROR(Call("load kernels for compute capability 8.0 and later", [&] {
    const int result =
        module_ != nullptr ? 0 : driver().cuModuleLoadData(&module_, kernels::KernelImage().data());
    return result != 0 ? result : driver().cuModuleGetFunction(&kernel, module_, name);
  }));
  return kernel;
}

absl::StatusOr<Memory> Device::Allocate(size_t bytes) const {
  void* memory = nullptr;
  BANYAN_RETURN_IF_ERROR(Call("allocate " + FormatSize(bytes),
                              [&] { return driver().cuMemAlloc_v2(&memory, bytes); }));
  return Memory(static_cast<std::byte*>(memory), [this](std::byte* allocated) {
    Call("free", [&] { return driver().cuMemFree_v2(allocated); }).IgnoreError();
  });
}

absl::StatusOr<Memory> Device::AllocatePinned(size_t bytes) {
  std::unique_lock lock(mutex_);
  const auto idle = idle_pinned_.extract(bytes);
  lock.unlock();
  void* memory = idle ? idle.mapped() : nullptr;
  if (memory == nullptr) {
    BANYAN_RETURN_IF_ERROR(Call("pin " + FormatSize(bytes) + " of host memory", [&] {
      return driver().cuMemHostAlloc(&memory, bytes, kPortableAndMapped);
    }));
  }
  return Memory(static_cast<std::byte*>(memory), [this, bytes](std::byte* pinned) {
    const std::lock_guard returning(mutex_);
    idle_pinned_.emplace(bytes, pinned);
  });
}

absl::StatusOr<std::unique_ptr<Event>> Device::Record(void* stream) const {
  void* context = nullptr;
  void* handle = nullptr;
  int capturing = 0;
  BANYAN_RETURN_IF_ERROR(Call("use the stream", [&] {
    const int result = driver().cuStreamIsCapturing(stream, &capturing);
    return result != 0 || capturing != 0 ? result : driver().cuStreamGetCtx(stream, &context);
  }));
  if (capturing != 0) return Invalid("the stream is being captured into a CUDA graph");
  if (context != context_) return Invalid("the stream is not one of GPU ", ordinal_);
  BANYAN_RETURN_IF_ERROR(Call(
      "create an event", [&] { return driver().cuEventCreate(&handle, kEventWithoutTiming); }));
  auto event = std::make_unique<Event>(*this, handle);
  BANYAN_RETURN_IF_ERROR(
      Call("record an event", [&] { return driver().cuEventRecord(handle, stream); }));
  return event;
}

// PyTorch's expandable segments map and unmap single pages under a tensor's addresses.
absl::StatusOr<uint64_t> Device::IdentifyPages(const void* address, size_t bytes) const {
  constexpr size_t kPageBytes = 2 * kMiB;
  size_t id = 0;
  BANYAN_RETURN_IF_ERROR(Call("identify an allocation", [&] {
    // Without this, a synchronous copy may return before a card can see its bytes. Memory from
    // cuMemCreate refuses it.
    const unsigned on = 1;
    driver().cuPointerSetAttribute(&on, kSyncMemopsAttribute, address);
    for (size_t offset = 0; offset < bytes + kPageBytes - 1; offset += kPageBytes) {
      const std::byte* const page =
          static_cast<const std::byte*>(address) + std::min(offset, bytes - 1);
      uint64_t buffer = 0;
      uint64_t block = 0;
      if (const int result = driver().cuPointerGetAttribute(&buffer, kBufferIdAttribute, page))
        return result;
      driver().cuPointerGetAttribute(&block, kMemoryBlockAttribute, page);
      id = absl::HashOf(id, buffer, block);
    }
    return 0;
  }));
  return id | 1;
}

absl::StatusOr<int> Device::ExportDmaBuf(const void* pages, size_t bytes) const {
  int file = -1;
  BANYAN_RETURN_IF_ERROR(Call("export a dma-buf", [&] {
    return driver().cuMemGetHandleForAddressRange(&file, pages, bytes, kDmaBufHandle, 0);
  }));
  return file;
}

absl::Status Device::Copy(const void* from, void* to, size_t bytes) const {
  BANYAN_RETURN_IF_ERROR(own_->Copy(from, to, bytes));
  return own_->Synchronize();
}

absl::StatusOr<Memory> Device::AllocateZeroed(size_t bytes) const {
  BANYAN_ASSIGN_OR_RETURN(Memory memory, own_->Allocate(bytes));
  BANYAN_RETURN_IF_ERROR(own_->Synchronize());
  return memory;
}

absl::Status Device::Clear(void* memory, size_t bytes) const {
  BANYAN_RETURN_IF_ERROR(own_->Clear(memory, bytes));
  return own_->Synchronize();
}

absl::StatusOr<Device*> OpenNamedDevice(std::string_view name, uint32_t turn) {
  if (name == "cpu") return nullptr;
  int ordinal = 0;
  if (name != "cuda" &&
      !(name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &ordinal))) {
    return Invalid("--device must be cpu, cuda or cuda:N, not ", Quoted(name));
  }
  const absl::StatusOr<int> count = Device::Count();
  if (name == "cuda" && count.value_or(0) > 0) ordinal = static_cast<int>(turn % *count);
  return WithContext(Device::Open(ordinal), absl::StrCat("--device ", name));
}

}  // namespace banyan::gpu
