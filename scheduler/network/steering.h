// Steering derates the links that deliver less than they are booked for, and restores them when
// they recover. The rounds' own stalls show a slow link. Plans then leave it, or stay within its
// new rate, so only a probe can show recovery: a derated link gets a short burst every few seconds.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/network/probers.h"
#include "scheduler/network/stall_window.h"

namespace banyan::scheduler {

class Steering {
 public:
  struct Setup {
    // The three references outlive the Steering.
    Fabric& fabric;
    Probers& probers;
    const MembersByNode& members;
    bool enabled = true;
    std::function<void(std::string_view)> log;
  };

  explicit Steering(Setup setup) : setup_(std::move(setup)) {}

  // The arguments are as in StallWindow::Add.
  void OnReport(const Peer& peer, const proto::Report& report,
                const std::vector<proto::Report::Outflow>& outflows, absl::Time now);
  // Returns when to call again. The scheduler's own pings make it run often enough for its probes.
  absl::Time Poll(absl::Time now);

  // Returns a sentence for each derated link, and one for those that only flows can avoid.
  std::vector<std::string> Notes() const;

 private:
  // A direction of a link is kept by its ends' names, which outlast a new topology.
  using Ends = std::pair<std::string, std::string>;
  // A Case is kept for a while after its link has been restored, so that a relapse is recognised.
  struct Case {
    Ends hop;  // This hop has stalled on the link.
    size_t suspects = 1;
    Rate blamed_for;  // The link delivered this when it was derated.
    // The link is one of several suspects, and no burst has crossed it since. One goes at once.
    bool doubted = false;
    // The link's rate may be far too low until a burst in a pause has measured it. So many bursts
    // may still go before the next round to do that.
    int checks_left = 0;
    size_t bursts = 0;
    Rate proven;         // Bursts have shown this rate, or else the link was derated to it.
    absl::Time slow_at;  // The link was last shown to be slow at this time.
    absl::Time probe_at;
    absl::Time restore_after;
    absl::Duration backoff;
    // Beside others' steady traffic, a short burst gets more than a round. A round gets this part.
    double trust = 1;
    std::optional<std::pair<absl::Time, Rate>> believed;  // This burst last raised the rate.
  };

  std::optional<planning::ResourceId> DeratedLink(const Ends& ends) const;
  std::optional<std::string> NoteOnSlowFlows() const;
  bool MayBeLeftBehind(const std::string& node) const;
  void Judge(absl::Time now);
  void Derate(const Ends& ends, const SlowLink& slow, const HopTraffic& hop, absl::Time now);
  void Restore(const Ends& ends, planning::ResourceId link, std::string_view why);
  // Returns a few of the hosts with members that hang off this node.
  std::vector<std::string> MembersUnder(planning::NodeId node) const;
  // Returns the two members' nodes between which a burst crosses the link, and little else.
  std::optional<Ends> ProbeEnds(planning::ResourceId link, const Case& known) const;
  void ProbeNext(absl::Time now);
  // `quiet` says that no round was on the burst's path.
  void OnProbed(const Ends& path, const planning::ProbeOutcome& outcome, bool quiet,
                absl::Time now);

  const Setup setup_;
  StallWindow window_;
  absl::Time window_began_at_ = absl::InfiniteFuture();
  absl::Time judge_at_ = absl::InfiniteFuture();
  // These links were found slow in one window, at these times. A second finding derates them.
  std::map<Ends, absl::Time> warned_;
  std::map<Ends, Case> cases_;
  absl::Time next_probe_at_ = absl::InfinitePast();
};

}  // namespace banyan::scheduler
