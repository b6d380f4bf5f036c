// A Registry registers memory with cards, and remembers it. Each engine's thread has its own.
//
// A registration stays with its Storage, so Banyan's own memory is registered once. A caller's
// tensor has a new Storage in every call, so its registrations are also cached by address, until
// the pages behind the address change. None of them lets a peer read anything.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <tuple>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "memory/buffer_pool.h"
#include "memory/gpu_memory.h"
#include "net/rdma/unmap_watch.h"
#include "net/rdma/verbs.h"
#include "net/transport/usage.h"

namespace banyan::net {

struct GpuRegion {
  Owned<ibv_mr> region;  // The region is null where the card cannot reach the memory.
  // If `dma_buf` is false, the registration went through the driver's peer-memory module.
  bool dma_buf = false;
};
GpuRegion RegisterGpuMemory(ibv_pd& domain, const memory::GpuMemory& gpu, AddressRange range,
                            int access);

// Copies between payloads of one size, either of which may be on a GPU.
absl::Status CopyPayload(const memory::Payload& from, const memory::Payload& to);

class Registry {
 public:
  // A peer may write the memory with the registration's own key, or only through a window.
  static constexpr int kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  static constexpr int kBindable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;

  struct Registered {
    // This is the memory asked for, or a staging buffer of its size. It keeps `region` alive.
    memory::Payload memory;
    ibv_mr* region = nullptr;
  };

  explicit Registry(RdmaUsage& usage) : usage_(usage) {}

  // Returns the payload's registration, or null where the payload is to be staged.
  absl::StatusOr<ibv_mr*> Attached(const Domain& domain, const memory::Payload& payload,
                                   int access);

  // Unpins what the caller has freed, or has not lent for a while.
  void Sweep(absl::Time now);

 private:
  struct Region;
  class Regions;
  using Key = std::tuple<AddressRange, ibv_pd*, int>;
  struct Cached {
    std::shared_ptr<Region> region;  // The region is null where the memory cannot be watched.
    uint64_t gpu_pages = 0;
    absl::Time used_at;
    const memory::GpuMemory* gpu = nullptr;  // The GPU outlives the registry.
    uint64_t first_gpu_page = 0;
  };

  std::shared_ptr<Region> Recall(const Domain& domain, const Key& key,
                                 const memory::Extent& extent);
  std::shared_ptr<Region> RegisterTensor(const Domain& domain, const Key& key,
                                         const memory::GpuMemory* gpu);
  Owned<ibv_mr> Register(ibv_pd& domain, AddressRange range, int access,
                         const memory::GpuMemory* gpu);
  // Whether what is left in the cache of host memory can be trusted.
  bool ForgetUnmapped();

  RdmaUsage& usage_;
  // The watch is not sought before the first tensor, so that a relay has none.
  bool sought_watch_ = false;
  UnmapWatch* watch_ = nullptr;  // Without a watch, a tensor is registered anew in every call.
  uint64_t watch_cursor_ = 0;
  std::map<Key, Cached> cache_;
};

}  // namespace banyan::net
