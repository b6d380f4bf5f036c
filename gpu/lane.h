// A Lane runs jobs on one stream, in order, and never waits for it. Jobs that come together form a
// batch, which launches each kind of task once, and records one event. An engine owns the lane.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <tuple>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gpu/pinned_ring.h"
#include "gpu/stream.h"
#include "kernels/gpu/tasks.h"

namespace banyan::gpu {

class Lane {
 public:
  struct Room {
    memory::Payload pinned;  // The job has this memory until it has finished.
    std::byte* scratch;      // This memory is on the GPU, and for the job's task alone.
    uint32_t first_spare;    // The spare pages from this one on are also the task's alone.
  };

  // A batch has at most this much.
  struct Capacity {
    size_t pinned_bytes = PinnedRing::kBytes;
    size_t scratch_bytes = 0;
    uint32_t spare_pages = 0;
  };
  // Kernels fill a GPU only with this much of tensors at once.
  static constexpr size_t kBatchBytes = size_t{64} << 20;

  // What a job's functions capture stays alive until the GPU has stopped using it.
  struct Job {
    size_t bytes = 0;  // Batches are sized by these bytes of tensor.
    size_t pinned_bytes = 0;
    size_t scratch_bytes = 0;
    absl::AnyInvocable<void(const Room&)> start;           // If set, `start` calls Add or Copy.
    absl::AnyInvocable<absl::Status(const Room&)> finish;  // If set, `finish` may call Enqueue.
    uint32_t spare_pages = 0;
  };

  static absl::StatusOr<std::unique_ptr<Lane>> Create(Device& device, const Capacity& capacity);
  static absl::StatusOr<std::unique_ptr<Lane>> Create(Device& device) { return Create(device, {}); }
  // Waits for the jobs that have started, for a while, and finishes none.
  ~Lane();

  Stream& stream() const { return *stream_; }

  void Enqueue(Job job);

  // A job adds at most one task of each kind. A batch runs its sums, steps, encodings, decodings
  // and copies in that order.
  template <typename Task>
  void Add(const Task& task) {
    std::get<std::vector<Task>>(tasks_).push_back(task);
  }
  void Copy(const void* from, void* to, size_t bytes);

  // Finishes the jobs that the GPU is done with.
  absl::Status Finish(absl::Time now);
  // Starts the jobs for which there is room, and returns when to call Finish and Start again. After
  // an error from either, the lane can only be destroyed.
  absl::StatusOr<absl::Time> Start(absl::Time now);

  bool idle() const { return waiting_.empty() && running_.empty(); }
  // Returns whether a batch's worth is waiting, so that more would only lengthen the queue.
  bool backed_up() const;

 private:
  struct Batch {
    std::vector<std::pair<Job, Room>> jobs;
    std::unique_ptr<Event> end;
  };
  struct PlainCopy {
    const void* from;
    void* to;
    size_t bytes;
  };
  using Tasks = std::tuple<std::vector<kernels::SumTask>, std::vector<kernels::StepTask>,
                           std::vector<kernels::EncodeTask>, std::vector<kernels::DecodeTask>>;

  Lane(std::shared_ptr<Stream> stream, PinnedRing ring, const Capacity& capacity)
      : stream_(std::move(stream)), capacity_(capacity), ring_(std::move(ring)) {}

  void Gather(Batch& batch);
  absl::Status Submit(Batch& batch);

  const std::shared_ptr<Stream> stream_;
  const Capacity capacity_;
  PinnedRing ring_;
  Memory scratch_;     // Each batch has all of this memory in turn.
  Memory task_lists_;  // This memory is pinned, and has a part for each batch that may be running.

  std::deque<Job> waiting_;
  size_t waiting_bytes_ = 0;
  std::deque<Batch> running_;
  uint64_t batches_ = 0;
  absl::Time moved_at_;

  // The next three belong to the batch that is being gathered.
  Tasks tasks_;
  std::vector<PlainCopy> copies_;
  size_t copied_bytes_ = 0;
};

}  // namespace banyan::gpu
