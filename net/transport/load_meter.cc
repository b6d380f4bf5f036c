#include "net/transport/load_meter.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <utility>

namespace banyan::net {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(10);
constexpr absl::Duration kUsualLateness = absl::Milliseconds(2);
// A slow link delivers in lumps, and the thread must be watched between them too.
constexpr int kIdleTicks = 20;

absl::Duration TimeBusy() { return TimeOnProcessor() + TimeWaitingForProcessor(); }

}  // namespace

absl::Duration TimeOnProcessor() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

absl::Duration TimeWaitingForProcessor() {
  int64_t running_ns = 0;
  int64_t runnable_ns = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running_ns >> runnable_ns;
  return absl::Nanoseconds(runnable_ns);
}

void LoadMeter::Start() {
  if (ticks_left_ > 0) return;
  ticks_left_ = kIdleTicks;
  busy_before_ = TimeBusy();
  Await();
}

void LoadMeter::Await() {
  due_ = MonotonicNow() + kTickPeriod;
  timer_.expires_after(absl::ToChronoNanoseconds(kTickPeriod));
  timer_.async_wait([this, alive = std::weak_ptr(tick_)](const asio::error_code& cancelled) {
    if (!cancelled && !alive.expired()) OnTick();
  });
}

void LoadMeter::OnTick() {
  const absl::Time now = MonotonicNow();
  load_.late += std::max(now - due_ - kUsualLateness, absl::ZeroDuration());
  const absl::Duration busy = TimeBusy();
  load_.busy += busy - std::exchange(busy_before_, busy);
  ticks_left_ = (*tick_)(now) ? kIdleTicks : ticks_left_ - 1;
  if (ticks_left_ > 0) Await();
}

}  // namespace banyan::net
