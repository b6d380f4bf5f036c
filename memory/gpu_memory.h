// GpuMemory is a transport's access to one GPU's memory. Any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace banyan::memory {

class GpuMemory {
 public:
  // The id is never 0, and changes when any part of the range gets other memory behind it.
  virtual absl::StatusOr<uint64_t> IdentifyPages(const void* address, size_t bytes) const = 0;
  // Returns a dma-buf descriptor for whole pages, which the caller closes.
  virtual absl::StatusOr<int> ExportDmaBuf(const void* pages, size_t bytes) const = 0;
  // Copies to or from host memory, and returns when the copy has ended.
  virtual absl::Status Copy(const void* from, void* to, size_t bytes) const = 0;

 protected:
  ~GpuMemory() = default;
};

}  // namespace banyan::memory
