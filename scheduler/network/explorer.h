// The Explorer decides when hosts are probed, and gives the fabric what is found. With no topology
// file it learns racks and rates. With one it only counts hops, to name what the file has wrong.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "planning/discovery/discovery.h"
#include "planning/discovery/network_map.h"
#include "scheduler/network/probers.h"

namespace banyan::scheduler {

// A ProbeWait limits how long a first plan waits for its hosts to be probed. It is a plain value.
class ProbeWait {
 public:
  static constexpr absl::Duration kLongest = absl::Seconds(2);

  // Returns when to look again, or `now` once the wait is over. `timeout` is the members' own.
  absl::Time Until(absl::Duration timeout, absl::Time now) {
    ends_at_ = std::min(ends_at_, now + std::min(kLongest, timeout / 4));
    return std::clamp(ends_at_, now, now + absl::Milliseconds(10));
  }

 private:
  absl::Time ends_at_ = absl::InfiniteFuture();
};

class Explorer {
 public:
  struct Setup {
    // The three references outlive the Explorer.
    Fabric& fabric;
    Probers& probers;
    const MembersByNode& members;
    bool enabled = true;
    uint64_t seed = 0;
    std::function<void(std::string_view)> log;
  };

  explicit Explorer(Setup setup) : setup_(std::move(setup)) {}

  // Whether probes between these members' hosts would take the way that their own data takes. They
  // would not on one machine, or beside RDMA.
  bool CanProbe(std::span<const PeerPtr> members) const;
  // Has the members' hosts probed, unless those are known or too few for a plan to have a choice.
  // Returns whether a plan for them would gain by waiting.
  bool Explore(std::span<const PeerPtr> members, absl::Time now);
  // Has all hosts that have a member probed, however few. `then` runs in a later Poll.
  void ExploreAll(std::function<void()> then, absl::Time now);
  // Returns when to call again.
  absl::Time Poll(absl::Time now);

  // Returns sentences that say what was measured and inferred, or where the file is wrong.
  std::vector<std::string> Notes() const;

 private:
  using Hosts = std::set<std::string>;
  struct Wish {
    Hosts hosts;
    absl::Time patient_until;  // Until then, bursts wait for all rounds to pause.
    bool again = false;  // The hosts are known, and new findings count only if they are better.
  };
  struct Run {
    Wish wish;
    std::vector<std::string> hosts;
    planning::Discovery discovery;
    std::optional<planning::ProbeStep> step;
    absl::Duration longest_hold = ProbeWait::kLongest;  // A hold ends well within all timeouts.
    bool disturbed = false;                             // Bursts have run beside some job's round.
  };
  struct Review {
    Hosts hosts;
    absl::Time due;
    absl::Duration period;
  };

  bool Want(const Hosts& hosts, absl::Time now);
  bool IsKnown(const Hosts& hosts) const;
  void ForgetMoved(const Hosts& hosts);
  void ForgetAbsent();
  void Begin(Wish wish);
  // Returns when to call again.
  absl::Time Step(absl::Time now);
  void Finish(absl::Time now);
  void ReviewRates(absl::Time now);

  const Setup setup_;
  planning::NetworkMap map_;
  std::map<std::string, std::string> addresses_;  // Each host was probed at these addresses.
  std::deque<Wish> wishes_;
  std::unique_ptr<Run> run_;
  std::vector<Review> reviews_;
  std::vector<std::function<void()>> askers_;
  std::vector<planning::NetworkMap::Region> counted_;  // With a file, the latest runs are kept.
  // Rounds have been held since `holding_since_`, and are left alone until `rests_until_`.
  std::optional<absl::Time> holding_since_;
  absl::Time rests_until_ = absl::InfinitePast();
  uint64_t runs_ = 0;
};

}  // namespace banyan::scheduler
