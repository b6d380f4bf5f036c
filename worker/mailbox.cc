#include "worker/mailbox.h"

#include <algorithm>

namespace banyan {

void Mailbox::Open(EventLoop& loop, WorkerMember& member) {
  loop_ = &loop;
  member_ = &member;
}

void Mailbox::Post(Request request) {
  const std::lock_guard lock(mutex_);
  loop_ == nullptr ? request(*member_) : Enqueue(std::move(request));
}

void Mailbox::ReportLongWait() {
  const std::lock_guard lock(mutex_);
  if (loop_ != nullptr) Enqueue([](WorkerMember& member) { member.CheckStall(MonotonicNow()); });
}

void Mailbox::Enqueue(Request request) {
  requests_.push_back(std::move(request));
  if (requests_.size() > 1) return;
  loop_->Post([this] {
    std::unique_lock lock(mutex_);
    std::vector<Request> batch = std::exchange(requests_, {});
    lock.unlock();
    for (Request& each : batch) each(*member_);
  });
}

void Mailbox::OnLoopStopped() {
  const std::lock_guard lock(mutex_);
  loop_ = nullptr;
  for (Request& request : std::exchange(requests_, {})) request(*member_);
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
