#include "cli/signals.h"

#include <csignal>
#include <utility>

namespace banyan {
namespace {

sigset_t Watched() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

bool IsIgnored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

SignalWatcher::SignalWatcher() {
  const sigset_t signals = Watched();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  thread_ = std::jthread([this](const std::stop_token& done) { Watch(done); });
}

SignalWatcher::~SignalWatcher() {
  thread_.request_stop();
  pthread_kill(thread_.native_handle(), SIGINT);
}

void SignalWatcher::OnHangUp(std::function<void()> handler) {
  const std::lock_guard lock(mutex_);
  on_hang_up_ = std::move(handler);
}

void SignalWatcher::Watch(const std::stop_token& done) {
  const sigset_t signals = Watched();
  for (int signal = 0; sigwait(&signals, &signal) == 0 && !done.stop_requested();) {
    const std::lock_guard lock(mutex_);
    if (signal == SIGHUP && on_hang_up_) {
      on_hang_up_();
    } else if (signal != SIGHUP || !IsIgnored(SIGHUP)) {  // Under nohup it stays ignored.
      stop_.request_stop();
    }
  }
}

}  // namespace banyan
