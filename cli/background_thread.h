// A BackgroundThread runs blocking work, in order, beside an event loop that outlives it.
#pragma once

#include <memory>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "net/io/event_loop.h"

namespace banyan::cli {

class BackgroundThread {
 public:
  explicit BackgroundThread(net::EventLoop& loop);
  // Lets the queued work end, but does not wait for long: a network file system may hang for good.
  ~BackgroundThread();

  // `then` runs on the loop's thread.
  void Run(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then);

 private:
  struct Queue;

  const std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace banyan::cli
