#include "net/rdma/cuda_memory.h"

#include <array>

#include "base/status.h"
#include "net/io/shared_library.h"

namespace banyan {
namespace {

// The little of cuda.h that is needed, so that the build needs no toolkit. A CUdeviceptr is passed
// as a pointer is.
constexpr int kSyncMemops = 6;
constexpr int kBufferId = 7;
constexpr int kDmaBufHandle = 1;
constexpr uintptr_t kPerThreadStream = 2;

struct Driver {
  int (*init)(unsigned);
  int (*error_text)(int, const char**);
  int (*count)(int*);
  int (*device)(int*, int);
  int (*name)(char*, int, int);
  int (*retain)(void**, int);
  int (*release)(int);
  int (*push)(void*);
  int (*pop)(void**);
  int (*allocate)(void**, size_t);
  int (*free)(void*);
  int (*get_attribute)(void*, int, const void*);
  int (*set_attribute)(const void*, int, const void*);
  int (*export_range)(void*, const void*, size_t, int, uint64_t);
  int (*copy)(void*, const void*, size_t, uintptr_t);
  int (*synchronize)(uintptr_t);
} driver;

absl::Status Check(std::string_view act, int result) {
  if (result == 0) return absl::OkStatus();
  const char* text = nullptr;
  driver.error_text(result, &text);
  return absl::UnavailableError(
      absl::StrCat("CUDA cannot ", act, ": ", text != nullptr ? text : "unknown error"));
}

absl::Status Load() {
  BANYAN_ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open("libcuda.so.1"));
  library.Find("cuInit", driver.init);
  library.Find("cuGetErrorString", driver.error_text);
  library.Find("cuDeviceGetCount", driver.count);
  library.Find("cuDeviceGet", driver.device);
  library.Find("cuDeviceGetName", driver.name);
  library.Find("cuDevicePrimaryCtxRetain", driver.retain);
  library.Find("cuDevicePrimaryCtxRelease_v2", driver.release);
  library.Find("cuCtxPushCurrent_v2", driver.push);
  library.Find("cuCtxPopCurrent_v2", driver.pop);
  library.Find("cuMemAlloc_v2", driver.allocate);
  library.Find("cuMemFree_v2", driver.free);
  library.Find("cuPointerGetAttribute", driver.get_attribute);
  library.Find("cuPointerSetAttribute", driver.set_attribute);
  library.Find("cuMemGetHandleForAddressRange", driver.export_range);
  library.Find("cuMemcpyAsync", driver.copy);
  library.Find("cuStreamSynchronize", driver.synchronize);
  if (!library.status().ok()) return absl::FailedPreconditionError(library.status().message());
  return Check("start", driver.init(0));
}

absl::Status LoadOnce() {
  static const absl::Status* const status = new absl::Status(Load());
  return *status;
}

}  // namespace

absl::StatusOr<int> CudaMemory::CountGpus() {
  BANYAN_RETURN_IF_ERROR(LoadOnce());
  int count = 0;
  BANYAN_RETURN_IF_ERROR(Check("count the GPUs", driver.count(&count)));
  return count;
}

absl::StatusOr<std::unique_ptr<CudaMemory>> CudaMemory::Open(int ordinal) {
  BANYAN_RETURN_IF_ERROR(LoadOnce());
  int device = 0;
  std::array<char, 256> name{};
  void* context = nullptr;
  BANYAN_RETURN_IF_ERROR(Check("find the GPU", driver.device(&device, ordinal)));
  BANYAN_RETURN_IF_ERROR(Check("name the GPU", driver.name(name.data(), name.size(), device)));
  BANYAN_RETURN_IF_ERROR(Check("open the GPU", driver.retain(&context, device)));
  return std::unique_ptr<CudaMemory>(new CudaMemory(device, context, name.data()));
}

CudaMemory::~CudaMemory() { driver.release(device_); }

absl::Status CudaMemory::InContext(std::string_view act, absl::FunctionRef<int()> call) const {
  BANYAN_RETURN_IF_ERROR(Check(act, driver.push(context_)));
  const int result = call();
  void* popped = nullptr;
  driver.pop(&popped);
  return Check(act, result);
}

absl::StatusOr<std::shared_ptr<void>> CudaMemory::Allocate(size_t bytes) const {
  void* memory = nullptr;
  BANYAN_RETURN_IF_ERROR(InContext("allocate", [&] { return driver.allocate(&memory, bytes); }));
  return std::shared_ptr<void>(memory, [this](void* allocated) {
    InContext("free", [&] { return driver.free(allocated); }).IgnoreError();
  });
}

absl::StatusOr<uint64_t> CudaMemory::AllocationAt(const void* address) const {
  uint64_t id = 0;
  BANYAN_RETURN_IF_ERROR(InContext("identify an allocation", [&] {
    // Without this, a synchronous copy may return before a card can see its bytes. Memory from
    // cuMemCreate refuses it.
    const unsigned on = 1;
    driver.set_attribute(&on, kSyncMemops, address);
    return driver.get_attribute(&id, kBufferId, address);
  }));
  return id + 1;
}

absl::StatusOr<int> CudaMemory::ExportDmaBuf(const void* pages, size_t bytes) const {
  int file = -1;
  BANYAN_RETURN_IF_ERROR(InContext("export a dma-buf", [&] {
    return driver.export_range(&file, pages, bytes, kDmaBufHandle, 0);
  }));
  return file;
}

absl::Status CudaMemory::Copy(const void* from, void* to, size_t bytes) const {
  return InContext("copy", [&] {
    const int result = driver.copy(to, from, bytes, kPerThreadStream);
    return result != 0 ? result : driver.synchronize(kPerThreadStream);
  });
}

}  // namespace banyan
