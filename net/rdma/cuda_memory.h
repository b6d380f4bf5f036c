// An NVIDIA GPU's memory, through the driver, which is loaded at run time.
#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "net/wire/gpu_memory.h"

namespace banyan {

class CudaMemory final : public GpuMemory {
 public:
  // NotFound where there is no driver.
  static absl::StatusOr<int> CountGpus();
  // Shares the GPU's primary context with the rest of the process.
  static absl::StatusOr<std::unique_ptr<CudaMemory>> Open(int ordinal);
  ~CudaMemory();

  const std::string& name() const { return name_; }

  // The memory is freed with its last pointer, which must not outlive this.
  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) const;

  absl::StatusOr<uint64_t> AllocationAt(const void* address) const override;
  absl::StatusOr<int> ExportDmaBuf(const void* pages, size_t bytes) const override;
  absl::Status Copy(const void* from, void* to, size_t bytes) const override;

 private:
  CudaMemory(int device, void* context, std::string name)
      : device_(device), context_(context), name_(std::move(name)) {}

  // `call` returns a CUresult.
  absl::Status InContext(std::string_view act, absl::FunctionRef<int()> call) const;

  const int device_;
  void* const context_;
  const std::string name_;
};

}  // namespace banyan
