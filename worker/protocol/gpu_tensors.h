// GpuTensors serves those of a worker's tensors that lie on GPUs, for one engine, with a Staging
// for each GPU. All engines share each tensor's feedback state, which stays on its GPU and is taken
// at the declaration, before the program's allocator has claimed all that is free. The object is
// made on the caller's thread, and then used on its engine's.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "compress/options.h"
#include "gpu/paged_arrays.h"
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
                                                        const compress::Compression& compression,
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
  Encoding WithFeedback(const model::Chunk& chunk, const compress::Outbound& outbound,
                        compress::Feedback feedback);
  absl::StatusOr<Encoding> AsChanges(const model::Chunk& chunk);
  // Returns the chunk's place in the workers' common copy.
  absl::StatusOr<std::byte*> Common(const model::Chunk& chunk);

  // Drops the estimates and the common copy. No GPU is at work. The next Finish gives any error.
  void StartAfresh();

  // The next five methods call their namesakes on every Staging.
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
    compress::FeedbackPolicy policy;
    gpu::Device* device;
    // These two are null where the tensor has none. The state is a residual or an estimate.
    const gpu::PagedArrays* state = nullptr;
    const gpu::PagedArrays* momentum = nullptr;
    gpu::Memory common;
  };
  struct Shared {
    std::mutex mutex;  // The mutex guards the common copies.
    std::vector<Tensor> tensors;
    std::deque<gpu::PagedArrays> residuals_and_momenta;
    std::deque<gpu::PagedArrays> estimates;
  };

  // Returns how many spare pages each engine has on that GPU.
  static absl::StatusOr<uint32_t> TakeFeedback(const model::Model& model,
                                               const compress::Compression& compression,
                                               gpu::Device& device, size_t engines, Shared& shared);
  static absl::Status TakeCommon(Tensor& tensor);

  size_t engine_ = 0;
  absl::Status cleared_;
  std::shared_ptr<Shared> shared_;
  std::vector<gpu::Staging*> staging_of_;  // The index is the tensor.
  // The stagings come after the tensors, so that the GPUs stop using that state before it is freed.
  std::map<int, std::unique_ptr<gpu::Staging>> stagings_;
};

}  // namespace banyan::worker
