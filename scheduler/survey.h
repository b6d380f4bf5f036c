// A Survey waits for fresh reports from all members, for a status or the cause of a stall. Askers
// that come while pings are under way share them, since a wait runs out at many workers at once.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

class Survey {
 public:
  bool under_way() const { return !askers_.empty(); }

  // Starts a survey, after `members` have been pinged.
  void Start(std::vector<PeerPtr> members, absl::Time now, absl::Duration patience) {
    awaited_ = std::move(members);
    deadline_ = now + patience;
  }

  void Then(std::function<void()> asker) { askers_.push_back(std::move(asker)); }

  // Runs the askers once all have answered, or at the deadline. Returns when to call again.
  absl::Time Poll(absl::Time now) {
    while (!awaited_.empty() && !awaited_.back()->owes_report()) awaited_.pop_back();
    if (!awaited_.empty() && now < deadline_) return deadline_;
    awaited_.clear();
    for (const std::function<void()>& asker : std::exchange(askers_, {})) asker();
    return absl::InfiniteFuture();
  }

 private:
  std::vector<PeerPtr> awaited_;
  absl::Time deadline_;
  std::vector<std::function<void()>> askers_;
};

}  // namespace banyan::scheduler
