// A Delivery is one passage of one version, from members that hold it to subscribers that do not,
// in a leg for each audience. It is never repaired: after a fault, the Feed starts another for the
// bytes that are lacking.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/feed/leg.h"

namespace banyan::scheduler {

class Delivery {
 public:
  struct Terms {
    JobId id;  // The legs have the ids that follow.
    std::string feed;
    proto::Version version;
    net::Document manifest;
    uint64_t base = 0;
    // The sources come from all the publisher's `ranks` or none, and from subscribed `holders`.
    FeedPeers ranks;
    FeedPeers holders;
    FeedPeers sinks;
  };

  // The finder outlives the delivery.
  Delivery(Cluster& cluster, AudienceFinder& finder, Terms terms, absl::Time now);
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery();

  // Whether the id is the delivery's own, or one of its legs'.
  bool Has(JobId id) const { return Number(id) <= legs_.size(); }
  // A subscriber's answer comes with what it lacks. Returns false for an answer that is too late.
  bool OnPresent(const FeedPeer& member, const proto::FeedRequest::Present& present,
                 const net::Document& lacking);
  void OnAdmission(const Admission& admission);
  void OnSent(JobId leg, absl::Time now);
  void OnBroken(Peer& from, const proto::Broken& broken, absl::Time now);
  void BreakOff(std::string_view cause);
  // Returns when to call again, or nothing once the delivery is over.
  std::optional<absl::Time> Advance(absl::Time now);

  bool calls_sources() const { return stage_ == Stage::kCallingSources; }
  const Terms& terms() const { return terms_; }
  // Says why the delivery waits, or has broken off.
  const std::string& wait_reason() const { return wait_reason_; }

 private:
  enum class Stage { kCallingSinks, kCallingSources, kRunning, kBroken, kJudging };

  uint64_t Number(JobId id) const {
    return static_cast<uint64_t>(id) - static_cast<uint64_t>(terms_.id);
  }
  Leg* FindLeg(JobId id) { return Has(id) && Number(id) > 0 ? &legs_[Number(id) - 1] : nullptr; }
  // Returns how long a member that is not frozen may take to answer.
  absl::Duration patience() const;
  // Sends the order, which has the rest of the call.
  void Call(FeedPeer& member, JobId id, proto::FeedOrder order, absl::Time now);
  absl::Status MakeLegs();
  FeedPeers SourcesFor(const Audience& audience) const;
  void CallSources(absl::Time now);
  std::vector<PeerPtr> Members() const;
  // Returns until when its plans should wait for its hosts to be probed.
  absl::Time AwaitProbes(absl::Time now);
  absl::Status Plan(absl::Time now);
  // Returns whether the delivery has brought all that it can.
  bool Run(absl::Time now);

  Cluster& cluster_;
  AudienceFinder& finder_;
  Terms terms_;
  Stage stage_ = Stage::kCallingSinks;
  absl::Time due_;
  ProbeWait probe_wait_;
  std::vector<Lack> lacks_;
  std::deque<Leg> legs_;
  FeedPeers sources_;  // The list has the sources of all legs.
  std::string wait_reason_;
};

}  // namespace banyan::scheduler
