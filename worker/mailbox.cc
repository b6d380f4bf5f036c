#include "worker/mailbox.h"

#include <algorithm>

namespace banyan {

void Mailbox::Open(EventLoop& loop, WorkerMember& member) {
  loop_ = &loop;
  member_ = &member;
}

void Mailbox::Post(Request request, std::unique_ptr<gpu::Event> after) {
  const std::lock_guard lock(mutex_);
  loop_ == nullptr ? request(*member_) : Enqueue({std::move(request), std::move(after)});
}

void Mailbox::ReportLongWait() {
  const std::lock_guard lock(mutex_);
  if (loop_ != nullptr)
    Enqueue({[](WorkerMember& member) { member.CheckStall(MonotonicNow()); }, nullptr, true});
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

void Pending::Complete(absl::Status status) {
  {
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
  }
  completed_.notify_all();
}

bool Pending::done() const {
  const std::lock_guard lock(mutex_);
  return status_.has_value();
}

absl::Status Pending::Wait() {
  std::unique_lock lock(mutex_);
  if (status_) return *status_;
  absl::Duration patience = mailbox_->timeout();
  while (!completed_.wait_for(lock, absl::ToChronoNanoseconds(patience),
                              [&] { return status_.has_value(); })) {
    lock.unlock();
    mailbox_->ReportLongWait();
    lock.lock();
    patience = std::min(mailbox_->timeout() / 8, absl::Seconds(1));
  }
  return status_.value_or(absl::OkStatus());
}

}  // namespace banyan
