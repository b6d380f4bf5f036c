#include "net/io/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <chrono>
#include <utility>

namespace banyan::net {

absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

struct EventLoop::State {
  asio::io_context io{1};
  asio::steady_timer timer{io};
  absl::Time timer_at = absl::InfiniteFuture();
  Turn turn;
  bool turn_requested = false;
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() = default;

asio::io_context& EventLoop::io() { return state_->io; }

void EventLoop::Run(Turn turn) {
  state_->turn = std::move(turn);
  const auto keep_running = asio::make_work_guard(state_->io);
  RequestTurn();
  state_->io.run();
}

void EventLoop::Stop() { state_->io.stop(); }

void EventLoop::Post(absl::AnyInvocable<void()> event) {
  asio::post(state_->io, [this, event = std::move(event)]() mutable {
    event();
    RequestTurn();
  });
}

void EventLoop::RequestTurn() {
  if (!std::exchange(state_->turn_requested, true)) asio::post(state_->io, [this] { TakeTurn(); });
}

void EventLoop::TakeTurn() {
  State& state = *state_;
  state.turn_requested = false;
  const absl::Time wake = state.turn(MonotonicNow());
  // A timer that fires early costs one idle turn, which is cheaper than moving it at every turn.
  if (wake >= state.timer_at) return;
  state.timer_at = wake;
  state.timer.expires_at(std::chrono::steady_clock::time_point(
      absl::ToChronoNanoseconds(std::max(wake - absl::UnixEpoch(), absl::ZeroDuration()))));
  state.timer.async_wait([this](const asio::error_code& cancelled) {
    if (cancelled) return;
    state_->timer_at = absl::InfiniteFuture();
    RequestTurn();
  });
}

}  // namespace banyan::net
