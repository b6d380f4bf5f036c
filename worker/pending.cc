#include "worker/pending.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/awake_clock.h"
#include "base/status.h"
#include "base/wait_notices.h"
#include "net/io/signals_blocked.h"

namespace banyan::worker {
namespace {

constexpr absl::Duration kInterruptPeriod = absl::Milliseconds(50);

std::atomic<int (*)()> interrupt_check = nullptr;

}  // namespace

void SetInterruptCheck(int (*check)()) { interrupt_check = check; }

void Pending::Complete(absl::Status status) {
  {
    const std::lock_guard lock(mutex_);
    status_ = std::move(status);
  }
  // A waiter that woke under the lock would only go to sleep again.
  completed_.notify_all();
}

bool Pending::done() const {
  const std::lock_guard lock(mutex_);
  return status_.has_value();
}

absl::Status Pending::Wait() {
  const auto check = interrupt_check.load();
  AwakeClock clock;
  absl::Time now = clock.Read(net::MonotonicNow());
  const absl::Time began = now;
  absl::Time report_at =
      watch_ ? now + std::min(watch_->timeout, WaitNotices::kFirst) : absl::InfiniteFuture();
  while (true) {
    const absl::Time due =
        std::min(report_at, now + (check != nullptr ? kInterruptPeriod : absl::Seconds(1)));
    clock.SleepUntil(due);
    {
      std::unique_lock lock(mutex_);
      completed_.wait_for(lock, absl::ToChronoNanoseconds(due - now),
                          [&] { return status_.has_value(); });
      if (status_) return *status_;
    }
    if (check != nullptr && check() != 0) return Interrupted();
    now = clock.Read(net::MonotonicNow());
    if (now < report_at) continue;
    watch_->report(now - began);
    report_at = now + std::min(watch_->timeout / 8, absl::Seconds(1));
    if (now - began < watch_->timeout) report_at = std::min(report_at, began + watch_->timeout);
  }
}

absl::StatusOr<std::unique_ptr<net::MemberRuntime>> ConnectRuntime(
    const net::MemberOptions& options) {
  absl::StatusOr<std::unique_ptr<net::MemberRuntime>> runtime;
  Pending connected;
  std::jthread connecting;
  {
    const net::SignalsBlocked blocked;
    connecting = std::jthread([&](const std::stop_token& stop) {
      runtime = net::MemberRuntime::Connect(options, stop);
      connected.Complete(absl::OkStatus());
    });
  }
  BANYAN_RETURN_IF_ERROR(connected.Wait());
  connecting.join();
  return runtime;
}

}  // namespace banyan::worker
