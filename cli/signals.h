// A SignalWatcher takes a daemon's signals on its own thread, so that handlers are ordinary code.
#pragma once

#include <csignal>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace banyan::cli {

class SignalWatcher {
 public:
  // The watcher must be made before any other thread starts, since threads inherit the signal mask.
  explicit SignalWatcher(const std::vector<int>& watched = {SIGINT, SIGTERM, SIGHUP});
  ~SignalWatcher();

  // Any of the signals requests a stop, but SIGHUP only while it has no handler.
  std::stop_token stop() const { return stop_.get_token(); }

  void OnHangUp(std::function<void()> handler);

 private:
  void Watch(const std::stop_token& done);

  sigset_t watched_{};  // SIGTERM is always in the set.
  std::stop_source stop_;
  std::mutex mutex_;
  std::function<void()> on_hang_up_;
  std::jthread thread_;
};

}  // namespace banyan::cli
