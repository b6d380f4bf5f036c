// Simulated time: a queue of events, and the one seeded generator that decides every delay.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "base/random.h"

namespace banyan::sim {

class Timeline {
 public:
  explicit Timeline(uint64_t seed) : random_(seed) {}

  absl::Time now() const { return now_; }
  absl::Duration elapsed() const { return now_ - absl::UnixEpoch(); }

  // Events of the same time run in the order in which they were added.
  void At(absl::Time time, absl::AnyInvocable<void()> event) {
    events_.emplace(std::max(time, now_), std::move(event));
  }
  void After(absl::Duration delay, absl::AnyInvocable<void()> event) {
    At(now_ + delay, std::move(event));
  }

  // Returns whether the condition came true within `limit` of simulated time.
  bool RunUntil(const std::function<bool()>& condition, absl::Duration limit) {
    const absl::Time end = now_ + limit;
    while (!condition()) {
      if (events_.empty() || events_.begin()->first > end) {
        now_ = end;
        return false;
      }
      auto event = events_.extract(events_.begin());
      now_ = event.key();
      Trace(absl::ToUnixNanos(now_));
      event.mapped()();
    }
    return true;
  }
  void RunFor(absl::Duration time) {
    RunUntil([] { return false; }, time);
  }
  // Dropping an event may add others.
  void Clear() {
    while (!events_.empty()) events_.extract(events_.begin());
  }

  // The trace is a hash of every event's time, and of whatever else is passed here.
  void Trace(uint64_t value) { trace_ = RandomBits(trace_, value); }
  uint64_t trace() const { return trace_; }

  uint64_t Below(uint64_t bound) { return random_() % bound; }
  bool OneIn(uint64_t odds) { return Below(odds) == 0; }
  absl::Duration UpTo(absl::Duration most) {
    return most * static_cast<int64_t>(Below(1001)) / 1000;
  }

 private:
  absl::Time now_ = absl::UnixEpoch();
  std::multimap<absl::Time, absl::AnyInvocable<void()>> events_;
  std::mt19937_64 random_;
  uint64_t trace_ = 0;
};

// One direction of an ordered connection, in which each message takes a random time.
class Pipe {
 public:
  void Send(Timeline& timeline, absl::Duration longest, absl::AnyInvocable<void()> arrival) {
    last_ = std::max(last_, timeline.now() + timeline.UpTo(longest));
    timeline.At(last_, std::move(arrival));
  }

 private:
  absl::Time last_ = absl::InfinitePast();
};

}  // namespace banyan::sim
