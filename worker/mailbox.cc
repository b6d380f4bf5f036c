#include "worker/mailbox.h"

namespace banyan::worker {

void Mailbox::Open(net::EventLoop& loop, WorkerMember& member) {
  loop_ = &loop;
  member_ = &member;
}

void Mailbox::Post(Request request, std::unique_ptr<gpu::Event> after) {
  const std::lock_guard lock(mutex_);
  loop_ == nullptr ? request(*member_) : Enqueue({std::move(request), std::move(after)});
}

void Mailbox::PostUrgently(Request request) {
  const std::lock_guard lock(mutex_);
  if (loop_ != nullptr) Enqueue({std::move(request), nullptr, true});
}

void Mailbox::Deliver(Posted& posted) {
  if (posted.urgent) return posted.request(*member_);
  member_->gate().Submit(std::move(posted.request), std::move(posted.after));
}

void Mailbox::Enqueue(Posted posted) {
  requests_.push_back(std::move(posted));
  if (requests_.size() > 1) return;
  loop_->Post([this] {
    std::unique_lock lock(mutex_);
    std::vector<Posted> batch = std::exchange(requests_, {});
    lock.unlock();
    for (Posted& each : batch) Deliver(each);
  });
}

void Mailbox::OnLoopStopped() {
  const std::lock_guard lock(mutex_);
  loop_ = nullptr;
  for (Posted& each : std::exchange(requests_, {})) Deliver(each);
}

}  // namespace banyan::worker
