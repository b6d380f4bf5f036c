// It serves those of a worker's tensors that lie on GPUs, with a Staging for each GPU, and each
// tensor's feedback state, which stays on its GPU and is taken on first use. It is made on the
// caller's thread, and then used on the member's.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compress/options.h"
#include "gpu/staging.h"
#include "model/chunk_schedule.h"
#include "net/wire/encoded_chunk.h"

namespace banyan::worker {

class GpuTensors {
 public:
  // All tensors are on the host.
  GpuTensors() = default;
  // `places` has an entry for each tensor, which is null for the host.
  static absl::StatusOr<GpuTensors> Create(const model::Model& model,
                                           std::span<gpu::Device* const> places,
                                           memory::BufferPool& pool);

  bool Has(uint32_t tensor) const {
    return tensor < tensors_.size() && tensors_[tensor].staging != nullptr;
  }
  gpu::Staging& StagingOf(uint32_t tensor) const { return *tensors_[tensor].staging; }

  // These two have the GPU do what ErrorFeedback::Send and Estimate::ChangesIn do. They give
  // nothing where the chunk goes as it is.
  using Encoding = std::optional<gpu::Staging::Encoding>;
  absl::StatusOr<Encoding> WithFeedback(const model::Chunk& chunk,
                                        const compress::Outbound& outbound,
                                        compress::Feedback feedback);
  absl::StatusOr<Encoding> AsChanges(const model::Chunk& chunk);
  // The chunk's place in the workers' common copy.
  absl::StatusOr<std::byte*> Common(const model::Chunk& chunk);

  // Drops the estimates and the common copy. No GPU is at work.
  void StartAfresh();

  // These work as a Staging's do, over all of them.
  absl::Status Finish(absl::Time now);
  absl::StatusOr<absl::Time> Start(absl::Time now);
  void TakeUploaded(absl::FunctionRef<void(net::Frame)> send);
  bool uploading() const;
  bool downloading() const;

 private:
  struct Tensor {
    std::string name;
    kernels::ElementType type;
    uint64_t elements;
    gpu::Staging* staging;
    compress::FeedbackPolicy policy;
    gpu::Memory residual;
    gpu::Memory momentum;
    gpu::Memory estimate;
    gpu::Memory common;
  };

  absl::StatusOr<std::byte*> Locate(const model::Chunk& chunk, gpu::Memory& array,
                                    kernels::ElementType type);

  std::vector<Tensor> tensors_;
  // These come after the tensors, so that the GPUs stop using their state before it is freed.
  std::map<int, std::unique_ptr<gpu::Staging>> stagings_;
};

}  // namespace banyan::worker
