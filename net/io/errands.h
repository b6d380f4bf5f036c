// Errands runs calls that may block on threads of their own, for an event loop that must not. It
// belongs to the loop's thread.
#pragma once

#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <deque>
#include <list>
#include <memory>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "net/io/signals_blocked.h"

namespace banyan::net {

class Errands {
 public:
  explicit Errands(asio::io_context& io) : io_(io) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;

  // `then` runs on the loop after `work`, unless this object has gone. Both are destroyed on the
  // loop. The destructor waits for the work that has begun.
  void Run(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then) {
    waiting_.push_back({std::move(work), std::move(then)});
    StartNext();
  }

 private:
  static constexpr size_t kMaxAtOnce = 32;

  struct Errand {
    absl::AnyInvocable<void()> work;
    absl::AnyInvocable<void()> then;
    std::jthread thread;
  };

  void StartNext() {
    if (waiting_.empty() || running_.size() == kMaxAtOnce) return;
    const auto errand = running_.insert(running_.end(), std::move(waiting_.front()));
    waiting_.pop_front();
    const SignalsBlocked blocked;
    errand->thread = std::jthread([this, errand, weak = std::weak_ptr(alive_)] {
      errand->work();
      asio::post(io_, [this, errand, weak] {
        if (weak.expired()) return;
        absl::AnyInvocable<void()> then = std::move(errand->then);
        running_.erase(errand);
        StartNext();
        then();
      });
    });
  }

  asio::io_context& io_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::deque<Errand> waiting_;
  std::list<Errand> running_;
};

}  // namespace banyan::net
