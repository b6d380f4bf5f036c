// Driver is the part of CUDA's driver API that Banyan uses, loaded at run time so that Banyan
// starts without a driver. It is declared here so that Banyan builds without a toolkit, and the
// tests check it against cuda.h. Handles and device addresses are passed as pointers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

#define BANYAN_CUDA_FUNCTIONS(X)                                                                 \
  X(cuInit, unsigned)                                                                            \
  X(cuGetErrorString, int, const char**)                                                         \
  X(cuDeviceGetCount, int*)                                                                      \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceGetPCIBusId, char*, int, int)                                                        \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                       \
  X(cuCtxPushCurrent_v2, void*)                                                                  \
  X(cuCtxPopCurrent_v2, void**)                                                                  \
  X(cuModuleLoadData, void**, const void*)                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                             \
  X(cuMemAlloc_v2, void**, size_t)                                                               \
  X(cuMemFree_v2, void*)                                                                         \
  X(cuMemAllocAsync, void**, size_t, void*)                                                      \
  X(cuMemFreeAsync, void*, void*)                                                                \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                    \
  X(cuMemGetHandleForAddressRange, void*, const void*, size_t, int, uint64_t)                    \
  X(cuPointerGetAttribute, void*, int, const void*)                                              \
  X(cuPointerGetAttributes, unsigned, int*, void**, const void*)                                 \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                     \
  X(cuStreamIsCapturing, void*, int*)                                                            \
  X(cuPointerSetAttribute, const void*, int, const void*)                                        \
  X(cuStreamCreateWithPriority, void**, unsigned, int)                                           \
  X(cuStreamDestroy_v2, void*)                                                                   \
  X(cuStreamGetCtx, void*, void**)                                                               \
  X(cuStreamSynchronize, void*)                                                                  \
  X(cuStreamWaitEvent, void*, void*, unsigned)                                                   \
  X(cuStreamWaitValue32_v2, void*, void*, uint32_t, unsigned)                                    \
  X(cuStreamWriteValue32_v2, void*, void*, uint32_t, unsigned)                                   \
  X(cuEventCreate, void**, unsigned)                                                             \
  X(cuEventDestroy_v2, void*)                                                                    \
  X(cuEventRecord, void*, void*)                                                                 \
  X(cuEventQuery, void*)                                                                         \
  X(cuMemcpyAsync, void*, const void*, size_t, void*)                                            \
  X(cuMemsetD8Async, void*, unsigned char, size_t, void*)                                        \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void*, void**, void**)

namespace banyan::gpu {

inline constexpr int kOutOfMemory = 2;
inline constexpr int kNotReady = 600;
inline constexpr int kMemoryTypeAttribute = 2;
inline constexpr int kSyncMemopsAttribute = 6;
inline constexpr int kBufferIdAttribute = 7;
inline constexpr int kOrdinalAttribute = 9;
inline constexpr int kMemoryBlockAttribute = 20;
inline constexpr unsigned kDeviceMemoryType = 2;
inline constexpr int kMemoryPoolsAttribute = 115;
inline constexpr int kDmaBufHandle = 1;
inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kRelaxedCapture = 2;
inline constexpr unsigned kWaitUntilEqual = 1;

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define BANYAN_CUDA_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  BANYAN_CUDA_FUNCTIONS(BANYAN_CUDA_MEMBER)
};

// Returns NotFound if there is no driver. Does not initialise CUDA. Any thread may call it.
absl::Status LoadDriver();
// Returns whether the program, or Banyan, has loaded the driver already.
bool DriverIsInProcess();
// LoadDriver must have succeeded.
const Driver& driver();

// Turns a CUresult into "CUDA cannot `act`: " and the reason. Lack of memory is ResourceExhausted.
absl::Status Check(std::string_view act, int result);

}  // namespace banyan::gpu
