#include "net/rdma/send_queue.h"

#include <cerrno>

#include "base/units.h"

namespace banyan::net {
namespace {

// This limit lets buffers come free, and a backlog shrink, while a long batch is still being sent.
constexpr size_t kMaxUnsignalledBytes = kMiB;

}  // namespace

void SendQueue::Add(const ibv_send_wr& request, const ibv_sge& source, Hold hold) {
  batch_.push_back({request, source});
  batch_.back().work.wr_id = completed_ + holds_.size();
  unsignalled_bytes_ += hold.memory.size();
  holds_.Push(std::move(hold));
  if (++unsignalled_ >= signal_period_ || unsignalled_bytes_ >= kMaxUnsignalledBytes) SignalLast();
}

void SendQueue::SignalLast() {
  batch_.back().work.send_flags |= IBV_SEND_SIGNALED;
  unsignalled_ = 0;
  unsignalled_bytes_ = 0;
}

absl::Status SendQueue::Post(ibv_qp& queues, bool urgent) {
  if (batch_.empty()) return absl::OkStatus();
  if (urgent || unsignalled_bytes_ > 0) SignalLast();
  for (size_t index = 0; index < batch_.size(); ++index) {
    auto& [work, source] = batch_[index];
    work.sg_list = &source;
    work.num_sge = source.length > 0 ? 1 : 0;
    work.next = index + 1 < batch_.size() ? &batch_[index + 1].work : nullptr;
  }
  ++usage_.posts;
  usage_.requests += batch_.size();
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(&queues, &batch_.front().work, &refused);
  batch_.clear();
  if (error == 0) return absl::OkStatus();
  if (error > 0) errno = error;
  return VerbsError("post to the RDMA card");
}

void SendQueue::OnCompleted(uint64_t id, absl::FunctionRef<void(const Hold&)> release) {
  for (; completed_ <= id; ++completed_) release(holds_.Pop());
}

}  // namespace banyan::net
