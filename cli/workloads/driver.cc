#include "cli/workloads/driver.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/workloads/public_status.h"
#include "net/control/registration.h"
#include "worker/join_options.h"

namespace banyan::cli {

namespace {

using Clock = std::chrono::steady_clock;

// The shards finish a checkpoint even if the worker that asked for it has exited.
constexpr double kSecondsToSave = 15;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

[[noreturn]] void Exit(std::string_view how) {
  Log(absl::StrCat("stopped ", how));
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace

Relaxation Relaxation::OfJob() {
  const worker::Settings settings;
  const net::JobOptions options = net::JobOptions::Of(
      worker::ReadWorkerRegistration(settings).value_or(proto::Registration()).options());
  const bool any = options.may_skip_workers() || options.staleness() > 0;
  return {.asked = any || !settings.Text("quorum").empty() || !settings.Text("staleness").empty(),
          .any = any,
          .skips = options.may_skip_workers(),
          .carries = options.carries_late_gradients(),
          .scaled = options.asynchronous(),
          .staleness = options.staleness()};
}

absl::StatusOr<absl::Duration> ReadCompute(double seconds) {
  if (seconds >= 0 && seconds <= 86400) return absl::Seconds(seconds);
  return Invalid("--compute must lie between 0 and 86400 seconds");
}

Driver::Driver(std::stop_token stop)
    : stop_(std::move(stop)), watchdog_([this](const std::stop_token& done) { Watch(done); }) {}

void Driver::Watch(const std::stop_token& done) {
  std::stop_source either;
  const std::stop_callback on_stop(stop_, [&] { either.request_stop(); });
  const std::stop_callback on_done(done, [&] { either.request_stop(); });
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait(lock, either.get_token(), [] { return false; });
  for (const Clock::time_point since = Clock::now(); !done.stop_requested();) {
    if (SecondsSince(since) >= grace_seconds_) Exit("while it waited for others");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

absl::Status Driver::Run(Worker& worker, Workload& workload) {
  absl::Status status = RunRounds(worker, workload);
  while (absl::IsOutOfRange(status) && !stop_.stop_requested()) {
    Log(status.message().substr(0, status.message().find(';')));
    workload.Settle().IgnoreError();
    status = RunRounds(worker, workload);
  }
  if (!stop_.stop_requested() || absl::IsDataLoss(status) ||
      (status.ok() && worker.round() >= workload.rounds())) {
    return status.ok() ? ToAbsl(worker.Close()) : status;
  }
  if (!status.ok()) Exit(absl::StrCat("in mid-round: ", status.message()));
  grace_seconds_ = grace_seconds_ + kSecondsToSave;
  const Status saved = worker.Checkpoint().Wait();
  Exit(absl::StrCat(
      "after ", Counted(worker.round(), "round"),
      saved.ok() ? ", with a checkpoint" : ", with no checkpoint: " + saved.message()));
}

absl::Status Driver::RunRounds(Worker& worker, Workload& workload) {
  BANYAN_RETURN_IF_ERROR(workload.Declare());
  if (worker.round() > 0 && worker.round() >= workload.rounds())
    Log("warning: no round is left to run after " + Counted(worker.round(), "round"));
  grace_seconds_ = kSecondsToSave;
  // `longest` is the longest recent round. One several times as long is waiting for somebody.
  double longest = 0;
  while (worker.round() < workload.rounds() && !stop_.stop_requested()) {
    const Clock::time_point start = Clock::now();
    BANYAN_RETURN_IF_ERROR(workload.RunRound());
    longest = std::max(0.9 * longest, SecondsSince(start));
    grace_seconds_ = 1 + 3 * longest;
  }
  return workload.Settle();
}

}  // namespace banyan::cli
