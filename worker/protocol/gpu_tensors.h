// It serves those of a worker's tensors that lie on GPUs, for one engine, with a Staging for each
// GPU. All engines share each tensor's feedback state, which stays on its GPU and is taken on first
// use. It is made on the caller's thread, and then used on its engine's.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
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
  // Returns one for each engine's pool. `places` has an entry for each tensor, which is null for
  // the host.
  static absl::StatusOr<std::vector<GpuTensors>> Create(const model::Model& model,
                                                        std::span<gpu::Device* const> places,
                                                        std::span<memory::BufferPool* const> pools);

  bool empty() const { return std::ranges::count(staging_of_, nullptr) == std::ssize(staging_of_); }
  bool Has(uint32_t tensor) const {
    return tensor < staging_of_.size() && staging_of_[tensor] != nullptr;
  }
  gpu::Staging& StagingOf(uint32_t tensor) const { return *staging_of_[tensor]; }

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
  struct Array {
    gpu::Memory memory;
    // Their streams are ordered after the zeroing of the memory, which the first has done.
    std::vector<const gpu::Staging*> users;
  };
  struct Tensor {
    std::string name;
    kernels::ElementType type;
    uint64_t elements;
    compress::FeedbackPolicy policy;
    Array residual;
    Array momentum;
    Array estimate;
    Array common;
  };
  struct Shared {
    std::mutex mutex;  // It guards the arrays.
    std::vector<Tensor> tensors;
  };

  absl::StatusOr<std::byte*> Locate(const model::Chunk& chunk, Array& array,
                                    kernels::ElementType type);

  std::shared_ptr<Shared> shared_;
  std::vector<gpu::Staging*> staging_of_;  // It is indexed by tensor.
  // These come after the tensors, so that the GPUs stop using their state before it is freed.
  std::map<int, std::unique_ptr<gpu::Staging>> stagings_;
};

}  // namespace banyan::worker
