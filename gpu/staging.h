// Staging moves a worker's chunks between one GPU and the network, on a stream for each direction,
// so that some chunks cross the bus while others are being sent. Messages are made and read on the
// GPU, and only they cross. Large dense chunks go through pinned buffers that the network uses
// directly. Staging runs on one engine's thread.
#pragma once

#include <memory>
#include <optional>

#include "compress/error_curve.h"
#include "compress/feedback.h"
#include "gpu/lane.h"
#include "memory/buffer_pool.h"
#include "memory/ring_queue.h"
#include "net/wire/frame.h"

namespace banyan::gpu {

class Staging {
 public:
  // Staging fills in the task's values, scratch memory, outputs and first spare page. `curve` and
  // `policy` may be null.
  struct Encoding {
    kernels::EncodeTask task;
    compress::ErrorCurve* curve = nullptr;
    compress::FeedbackPolicy* policy = nullptr;  // The policy is told when the residual is cleared.
  };

  // Upload accepts encodings only with `spare_pages`, which each kind of feedback array must have.
  static absl::StatusOr<std::unique_ptr<Staging>> Create(Device& device, memory::BufferPool& pool,
                                                         std::optional<uint32_t> spare_pages = {});

  // Takes a frame whose payload is on the GPU, or returns false if the caller must try again later.
  bool Upload(net::Frame& frame, const std::optional<Encoding>& encoding, absl::Time now);
  // Returns the frames that have left the GPU, in order, with their messages in host memory.
  memory::RingQueue<net::Frame>& uploaded() { return uploaded_; }

  // Returns where to receive a message so that it needs no copy on the host, or an empty payload.
  memory::Payload PlaceFor(const kernels::DecodeTask& task, size_t bytes);
  // Decodes `message` on the GPU, filling in the task's message and target. `target` may be empty.
  void Download(memory::Payload message, kernels::DecodeTask task, memory::Payload target);
  // The copy follows the downloads so far.
  void CopyOnGpu(const std::byte* from, memory::Payload target);

  // Finish and Start work as Lane's do.
  absl::Status Finish(absl::Time now);
  absl::StatusOr<absl::Time> Start(absl::Time now);

  bool uploading() const { return !up_->idle() || !uploaded_.empty(); }
  bool downloading() const { return !down_->idle(); }

 private:
  Staging(memory::BufferPool& pool, PinnedRing outbox, PinnedRing inbox)
      : pool_(pool), outbox_(std::move(outbox)), inbox_(std::move(inbox)) {}

  bool UploadLarge(net::Frame& frame, absl::Time now);
  void Encode(net::Frame frame, const Encoding& encoding);

  memory::BufferPool& pool_;
  PinnedRing outbox_;
  PinnedRing inbox_;
  memory::RingQueue<net::Frame> uploaded_;
  std::optional<absl::Time> outbox_full_since_;
  bool refused_ = false;  // An upload has been refused since the last Start.
  // The lanes come last, since their destructors wait for the GPU to be done with the rest.
  std::unique_ptr<Lane> up_;
  std::unique_ptr<Lane> down_;
};

}  // namespace banyan::gpu
