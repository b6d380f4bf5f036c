#include "worker/protocol/copy_queue.h"

#include <algorithm>
#include <utility>

namespace banyan::worker {
namespace {

constexpr uint64_t kMinPiece = 256;

}  // namespace

void CopyQueue::Add(uint64_t bytes, Work work, Completion done) {
  tasks_.push_back({bytes, std::move(work), std::move(done)});
  Advance();
}

void CopyQueue::Fail(const absl::Status& error) {
  error_.Update(error);
  Advance();
}

void CopyQueue::Advance() {
  if (std::exchange(advancing_, true)) return;
  while (busy()) {
    Task& task = tasks_.front();
    if (!error_.ok() || task.offset == task.bytes) {
      Completion done = std::move(task.done);
      tasks_.pop_front();
      done(error_);
      continue;
    }
    if (budget_.spent()) break;
    const uint64_t most = std::max<uint64_t>(budget_.left() / kMinPiece, 1) * kMinPiece;
    const uint64_t bytes = std::min(most, task.bytes - task.offset);
    error_ = task.work(std::exchange(task.offset, task.offset + bytes), bytes);
    budget_.Spend(bytes);
  }
  advancing_ = false;
}

}  // namespace banyan::worker
