// An EventLoop runs a member or the scheduler. Events change the state of protocol logic, and then
// one turn lets the logic act on all of them together, so that writes and credits go in batches.
#pragma once

#include <functional>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}  // namespace asio

namespace banyan::net {

// This clock never steps, unlike the wall clock. Only differences mean anything.
absl::Time MonotonicNow();

class EventLoop {
 public:
  // A Turn takes the time, and returns when it wants another turn if no event comes first.
  using Turn = std::function<absl::Time(absl::Time)>;

  EventLoop();
  ~EventLoop();

  // Runs on the calling thread until Stop.
  void Run(Turn turn);

  // Runs `event` on the loop's thread, and then a turn. Any thread may call it.
  void Post(absl::AnyInvocable<void()> event);

  // The rest is for the loop's own thread.
  void RequestTurn();
  void Stop();
  asio::io_context& io();

 private:
  struct State;

  void TakeTurn();

  std::unique_ptr<State> state_;
};

}  // namespace banyan::net
