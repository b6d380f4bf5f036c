#include "gpu/lane.h"

#include <cstring>
#include <new>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "gpu/polling.h"
#include "net/io/event_loop.h"

namespace banyan::gpu {
namespace {

// A copy fills the bus by itself, and the sooner its batch ends, the sooner it can be sent. Behind
// other batches it may be longer, since each event leaves a gap on the bus.
constexpr size_t kBatchCopiedBytes = kMiB;
constexpr size_t kBatchJobs = 256;
constexpr size_t kMaxRunning = 32;
constexpr size_t kTaskListBytes =
    kBatchJobs * (sizeof(kernels::SumTask) + sizeof(kernels::StepTask) +
                  sizeof(kernels::EncodeTask) + sizeof(kernels::DecodeTask));
constexpr absl::Duration kMaxDrain = absl::Seconds(10);

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> Lane::Create(Device& device, const Capacity& capacity) {
  BANYAN_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, Stream::Create(device));
  BANYAN_ASSIGN_OR_RETURN(PinnedRing ring, PinnedRing::Create(device, capacity.pinned_bytes));
  std::unique_ptr<Lane> lane(new Lane(std::move(stream), std::move(ring), capacity));
  // Loading a kernel may wait for the GPU, which a round must not.
  for (const char* name : kernels::kKernelNames)
    BANYAN_RETURN_IF_ERROR(device.Kernel(name).status());
  if (capacity.scratch_bytes > 0) {
    BANYAN_ASSIGN_OR_RETURN(lane->scratch_, lane->stream_->Allocate(capacity.scratch_bytes));
  }
  BANYAN_ASSIGN_OR_RETURN(lane->task_lists_, device.AllocatePinned(kMaxRunning * kTaskListBytes));
  return lane;
}

Lane::~Lane() {
  if (running_.empty()) return;
  const absl::StatusOr<std::unique_ptr<Event>> end = stream_->Record();
  const absl::Time began = net::MonotonicNow();
  // An error ends all work in the context.
  while (end.ok() && !(*end)->Reached().value_or(true)) {
    const absl::Time now = net::MonotonicNow();
    if (now - began > kMaxDrain) {
      Log("warning: the GPU does not finish Banyan's work, and may yet write the tensors that it "
          "has");
      // The GPU may write the pinned memory too, which therefore is never used again.
      static_cast<void>(new (std::nothrow) std::pair(ring_, task_lists_));
      return;
    }
    absl::SleepFor(NextPoll(began, now) - now);
  }
}

void Lane::Enqueue(Job job) {
  waiting_bytes_ += job.bytes;
  waiting_.push_back(std::move(job));
}

bool Lane::backed_up() const { return waiting_bytes_ >= kBatchBytes; }

void Lane::Copy(const void* from, void* to, size_t bytes) {
  copied_bytes_ += bytes;
  copies_.push_back({from, to, bytes});
}

absl::Status Lane::Finish(absl::Time now) {
  while (!running_.empty()) {
    BANYAN_ASSIGN_OR_RETURN(const bool reached, running_.front().end->Reached());
    if (!reached) break;
    for (auto& [job, room] : running_.front().jobs) {
      if (job.finish) BANYAN_RETURN_IF_ERROR(job.finish(room));
    }
    running_.pop_front();
    moved_at_ = now;
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> Lane::Start(absl::Time now) {
  if (running_.empty()) moved_at_ = now;
  while (!waiting_.empty() && running_.size() < kMaxRunning) {
    Batch batch;
    Gather(batch);
    if (batch.jobs.empty()) break;
    BANYAN_RETURN_IF_ERROR(Submit(running_.emplace_back(std::move(batch))));
  }
  return idle() ? absl::InfiniteFuture() : NextPoll(moved_at_, now);
}

void Lane::Gather(Batch& batch) {
  size_t bytes = 0;
  size_t scratch_bytes = 0;
  uint32_t spare_pages = 0;
  copied_bytes_ = 0;
  const size_t max_copied = kBatchCopiedBytes * std::min<size_t>(1 + running_.size(), 4);
  while (!waiting_.empty() && batch.jobs.size() < kBatchJobs && bytes < kBatchBytes &&
         copied_bytes_ < max_copied) {
    Job& job = waiting_.front();
    if (scratch_bytes + job.scratch_bytes > capacity_.scratch_bytes ||
        spare_pages + job.spare_pages > capacity_.spare_pages)
      return;
    Room room{job.pinned_bytes > 0 ? ring_.Take(job.pinned_bytes) : memory::Payload(),
              scratch_.get() + scratch_bytes, spare_pages};
    if (room.pinned.size() != job.pinned_bytes) return;
    if (job.start) job.start(room);
    bytes += job.bytes;
    waiting_bytes_ -= job.bytes;
    scratch_bytes += kernels::RoundUpTo32(job.scratch_bytes);
    spare_pages += job.spare_pages;
    batch.jobs.emplace_back(std::move(job), std::move(room));
    waiting_.pop_front();
  }
}

absl::Status Lane::Submit(Batch& batch) {
  std::byte* list = task_lists_.get() + batches_++ % kMaxRunning * kTaskListBytes;
  absl::Status status;
  const auto launch = [&]<typename Task>(std::vector<Task>& tasks) {
    if (tasks.empty()) return;
    std::memcpy(list, tasks.data(), tasks.size() * sizeof(Task));
    status.Update(stream_->Launch(std::span(reinterpret_cast<const Task*>(list), tasks.size())));
    list += tasks.size() * sizeof(Task);
    tasks.clear();
  };
  std::apply([&](auto&... lists) { (launch(lists), ...); }, tasks_);
  for (const auto& [from, to, bytes] : copies_) status.Update(stream_->Copy(from, to, bytes));
  copies_.clear();
  BANYAN_RETURN_IF_ERROR(status);
  BANYAN_ASSIGN_OR_RETURN(batch.end, stream_->Record());
  return absl::OkStatus();
}

}  // namespace banyan::gpu
