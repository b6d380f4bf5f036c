// A CallGate holds a caller's requests back, in their order, until the GPU has done the work that
// came before each on the caller's stream, and the target is no longer busy with the one before. So
// the protocol meets only tensors that are ready, and a job reserves no bandwidth for gradients
// that are still being computed.
#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "base/status.h"
#include "gpu/device.h"
#include "gpu/polling.h"

namespace banyan::worker {

template <typename Target>
class CallGate {
 public:
  using Request = absl::AnyInvocable<void(Target&)>;

  explicit CallGate(Target& target) : target_(target) {}

  bool empty() const { return held_.empty(); }
  bool waits_for_gpu() const { return !empty() && !target_.busy(); }

  // `after` may be null.
  void Submit(Request request, std::unique_ptr<gpu::Event> after) {
    if (open_ || (after == nullptr && empty() && !target_.busy())) return request(target_);
    held_.emplace_back(std::move(request), std::move(after));
  }

  // Runs the requests that are due, and returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now) {
    while (!empty() && !target_.busy()) {
      if (const gpu::Event* event = held_.front().second.get()) {
        BANYAN_ASSIGN_OR_RETURN(const bool reached, event->Reached());
        if (!reached) return gpu::NextPoll(waiting_since_ = std::min(waiting_since_, now), now);
      }
      RunFirst();
    }
    return absl::InfiniteFuture();
  }

  // Lets all requests through from now on, for a target that has ended and so touches no tensor.
  void OpenForGood() {
    open_ = true;
    while (!empty()) RunFirst();
  }

 private:
  void RunFirst() {
    Request request = std::move(held_.front().first);
    held_.pop_front();
    waiting_since_ = absl::InfiniteFuture();
    request(target_);
  }

  Target& target_;
  std::deque<std::pair<Request, std::unique_ptr<gpu::Event>>> held_;
  absl::Time waiting_since_ = absl::InfiniteFuture();
  bool open_ = false;
};

}  // namespace banyan::worker
