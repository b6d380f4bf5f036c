// The driver's functions, as cuda.h declares them. Those that wait for a whole GPU are missing.
#include "gpu/driver.h"

#include <cuda.h>

#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "kernels/gpu/tasks.h"
#include "tests/gpu/emulator/machine.h"

using banyan::emulator::kGpus;
using banyan::emulator::kPinned;
using banyan::emulator::Machine;
using banyan::emulator::Stream;

namespace {

// Banyan's own declarations must pass the same number of arguments, of the same sizes.
template <typename... Ours, typename... Theirs>
constexpr bool SameCall(int (* /*ours*/)(Ours...), CUresult (* /*theirs*/)(Theirs...)) {
  return ((sizeof(Ours) == sizeof(Theirs)) && ...);  // NOLINT(bugprone-sizeof-expression)
}
#define BANYAN_CHECK_CALL(name, ...) static_assert(SameCall(banyan::gpu::Driver().name, &::name));
BANYAN_CUDA_FUNCTIONS(BANYAN_CHECK_CALL)

namespace ours = banyan::gpu;
static_assert(ours::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY &&
              ours::kNotReady == CUDA_ERROR_NOT_READY);
static_assert(ours::kMemoryTypeAttribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              ours::kSyncMemopsAttribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS &&
              ours::kBufferIdAttribute == CU_POINTER_ATTRIBUTE_BUFFER_ID &&
              ours::kMemoryBlockAttribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID &&
              ours::kMemoryPoolsAttribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED &&
              ours::kOrdinalAttribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(ours::kDeviceMemoryType == CU_MEMORYTYPE_DEVICE &&
              ours::kDmaBufHandle == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
static_assert(ours::kPortableAndMapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(ours::kNonBlockingStream == CU_STREAM_NON_BLOCKING &&
              ours::kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);

static_assert(ours::kRelaxedCapture == CU_STREAM_CAPTURE_MODE_RELAXED &&
              ours::kWaitUntilEqual == CU_STREAM_WAIT_VALUE_EQ);

using Event = std::shared_future<void>;

std::array<int, kGpus> contexts = {0, 1};
thread_local std::vector<int*> current;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Without a current context this throws, which ends the test.
int Gpu() { return *current.at(current.size() - 1); }

// The second GPU is like a virtual one, which has none.
bool HasPools(int gpu) { return gpu == 0; }

void* Pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

std::atomic_ref<uint32_t> WordAt(int gpu, CUdeviceptr address) {
  return std::atomic_ref(
      *reinterpret_cast<uint32_t*>(Machine::Get().Reach(gpu, Pointer(address), sizeof(uint32_t))));
}

Stream& StreamOf(CUstream stream) {
  static const std::array<Stream*, kGpus> defaults = {new Stream(0), new Stream(1)};
  if (stream == nullptr) return *defaults[Gpu()];
  return *reinterpret_cast<Stream*>(stream);
}

CUresult Add(CUstream stream, std::function<void()> work) {
  if (Machine::Get().faulted) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (StreamOf(stream).gpu != Gpu()) return CUDA_ERROR_INVALID_HANDLE;
  StreamOf(stream).Add([work = std::move(work)] {
    if (!Machine::Get().faulted) work();
  });
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, misc-unused-parameters)
#pragma GCC diagnostic ignored "-Wunused-parameter"
extern "C" {

// The tests reach the machine through this.
Machine* EmulatedMachine() { return &Machine::Get(); }

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY     ? "out of memory"
          : error == CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
                                                : "invalid argument";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) { return *count = kGpus, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return std::snprintf(name, size, "an emulated GPU"), CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int size, CUdevice device) {
  return std::snprintf(address, size, "0000:%02X:00.0", 0x1a + 0x80 * device), CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute != CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) return CUDA_ERROR_INVALID_VALUE;
  return *value = HasPools(device) ? 1 : 0, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = reinterpret_cast<CUcontext>(&contexts.at(device)), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return current.push_back(reinterpret_cast<int*>(context)), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) { return current.pop_back(), CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatBinary = 0xba55ed50;
  *module = static_cast<CUmodule>(const_cast<void*>(image));
  return *static_cast<const uint32_t*>(image) == kFatBinary ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(banyan::emulator::FindKernel(name));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = std::bit_cast<CUdeviceptr>(Machine::Get().Allocate(Gpu(), bytes));
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  return Machine::Get().Free(Pointer(address)), CUDA_SUCCESS;
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return HasPools(Gpu()) ? cuMemAlloc(address, bytes) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return Add(stream, [address] { cuMemFree(address); });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return *address = Machine::Get().Allocate(kPinned, bytes), CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long flags) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto found = Machine::Get().Find(Pointer(address));
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) *static_cast<uint64_t*>(value) = found->id;
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID)
    *static_cast<uint64_t*>(value) = address >> 21 == Machine::Get().remapped_page >> 21 ? 1 : 0;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    *static_cast<int*>(value) = std::max(found->gpu, 0);
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
    *static_cast<unsigned*>(value) =
        found->gpu == kPinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  for (unsigned index = 0; index < count; ++index)
    cuPointerGetAttribute(values[index], attributes[index], address);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool captured = stream != nullptr && stream == Machine::Get().captured;
  return *status = captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE,
         CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return *stream = reinterpret_cast<CUstream>(new Stream(Gpu())), CUDA_SUCCESS;
}

// Its work goes on, as on a GPU.
CUresult cuStreamDestroy(CUstream stream) { return CUDA_SUCCESS; }

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return cuDevicePrimaryCtxRetain(context, StreamOf(stream).gpu);
}
CUresult cuStreamSynchronize(CUstream stream) {
  return StreamOf(stream).Synchronize(), CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return Add(stream, [reached = *reinterpret_cast<Event*>(event)] { reached.wait(); });
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  if (flags != CU_STREAM_WAIT_VALUE_EQ) return CUDA_ERROR_INVALID_VALUE;
  return Add(stream, [=, gpu = Gpu()] {
    while (WordAt(gpu, address) != value)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags) {
  return Add(stream, [=, gpu = Gpu()] { WordAt(gpu, address) = value; });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return *event = reinterpret_cast<CUevent>(new Event), CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) {
  return delete reinterpret_cast<Event*>(event), CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const auto reached = std::make_shared<std::promise<void>>();
  *reinterpret_cast<Event*>(event) = reached->get_future();
  return Add(stream, [reached] { reached->set_value(); });
}

CUresult cuEventQuery(CUevent event) {
  if (Machine::Get().captured != nullptr && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const bool reached = reinterpret_cast<Event*>(event)->wait_for(std::chrono::seconds(0)) ==
                       std::future_status::ready;
  if (Machine::Get().faulted) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Add(stream, [=, gpu = Gpu()] {
    Machine& machine = Machine::Get();
    const auto on_gpu = [&](CUdeviceptr address) {
      const auto found = machine.Find(Pointer(address));
      return found && found->gpu != kPinned;
    };
    if (on_gpu(to) != on_gpu(from)) machine.bus_bytes += bytes;
    std::memcpy(machine.Reach(gpu, Pointer(to), bytes, true),
                machine.Reach(gpu, Pointer(from), bytes, true), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return Add(stream, [=, gpu = Gpu()] {
    std::memset(Machine::Get().Reach(gpu, Pointer(to), bytes), value, bytes);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned slices, unsigned,
                        unsigned threads, unsigned, unsigned, unsigned, CUstream stream,
                        void** arguments, void** extra) {
  if (blocks == 0 || slices == 0 || threads != banyan::kernels::kTeamThreads)
    return CUDA_ERROR_INVALID_VALUE;
  ++Machine::Get().launches;
  return Add(stream, [=, gpu = Gpu(), tasks = *static_cast<const void**>(arguments[0])] {
    reinterpret_cast<banyan::emulator::Kernel>(function)(gpu, tasks, blocks, slices);
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return Add(stream, [=] { function(argument); });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, misc-unused-parameters)
