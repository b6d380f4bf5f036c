// A LoadMeter is a timer that ticks while a transport moves data, and sleeps otherwise. By its
// ticks it measures how busy and how late the event loop's thread is. It belongs to that thread.
#pragma once

#include <asio/steady_timer.hpp>
#include <functional>
#include <memory>

#include "absl/time/time.h"
#include "net/io/event_loop.h"
#include "net/transport/usage.h"

namespace banyan::net {

// These two functions return the calling thread's totals.
absl::Duration TimeOnProcessor();
absl::Duration TimeWaitingForProcessor();  // Returns 0 where the kernel does not count it.

class LoadMeter {
 public:
  // `tick` takes the time, and returns whether data is still moving.
  LoadMeter(EventLoop& loop, std::function<bool(absl::Time)> tick)
      : timer_(loop.io()), tick_(std::make_shared<Tick>(std::move(tick))) {}

  // Starts the timer, unless it is running.
  void Start();
  const ThreadLoad& load() const { return load_; }

 private:
  using Tick = std::function<bool(absl::Time)>;

  void Await();
  void OnTick();

  asio::steady_timer timer_;
  const std::shared_ptr<Tick> tick_;  // A handler that is already due may outlive the meter.
  int ticks_left_ = 0;
  absl::Time due_;
  absl::Duration busy_before_;
  ThreadLoad load_;
};

}  // namespace banyan::net
