// What a transport needs to know of one GPU's memory. Any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace banyan::memory {

class GpuMemory {
 public:
  // The id is never 0, and changes when any part of the range gets other memory behind it.
  virtual absl::StatusOr<uint64_t> IdentifyPages(const void* address, size_t bytes) const = 0;
  // A descriptor for whole pages, which the caller closes.
  virtual absl::StatusOr<int> ExportDmaBuf(const void* pages, size_t bytes) const = 0;
  // It copies to or from host memory. It has ended when this returns.
  virtual absl::Status Copy(const void* from, void* to, size_t bytes) const = 0;

 protected:
  ~GpuMemory() = default;
};

}  // namespace banyan::memory
