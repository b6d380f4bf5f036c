#include "cli/signals.h"

#include <csignal>
#include <utility>

namespace banyan::cli {
namespace {

bool IsIgnored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

SignalWatcher::SignalWatcher(const std::vector<int>& watched) {
  sigemptyset(&watched_);
  for (const int signal : watched) sigaddset(&watched_, signal);
  pthread_sigmask(SIG_BLOCK, &watched_, nullptr);
  thread_ = std::jthread([this](const std::stop_token& done) { Watch(done); });
}

SignalWatcher::~SignalWatcher() {
  thread_.request_stop();
  pthread_kill(thread_.native_handle(), SIGTERM);  // NOLINT: it only ends the sigwait.
}

void SignalWatcher::OnHangUp(std::function<void()> handler) {
  const std::lock_guard lock(mutex_);
  on_hang_up_ = std::move(handler);
}

void SignalWatcher::Watch(const std::stop_token& done) {
  for (int signal = 0; sigwait(&watched_, &signal) == 0 && !done.stop_requested();) {
    const std::lock_guard lock(mutex_);
    if (signal == SIGHUP && on_hang_up_) {
      on_hang_up_();
    } else if (signal != SIGHUP || !IsIgnored(SIGHUP)) {  // Under nohup, SIGHUP stays ignored.
      stop_.request_stop();
    }
  }
}

}  // namespace banyan::cli
