// A RoundLead does the lead shard's duty to its whole job: it reserves bandwidth before each round,
// renews it during the round, and releases it after. Between rounds the job holds nothing, except
// that a job with a steady rhythm asks one round trip before its next round is due, and that short
// rounds which follow each other closely share a grant, as long as the scheduler allows.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "net/wire/round_terms.h"
#include "proto/control.pb.h"
#include "server/quorum_collector.h"

namespace banyan::server {

class RoundLead {
 public:
  // StartRound gets a round's terms with the grant filled in, and again whenever the grant changes.
  using StartRound = std::function<void(uint64_t round, net::RoundTerms terms)>;

  RoundLead(const proto::Membership& membership, std::function<void(proto::ClientMessage)> send,
            StartRound start)
      : send_(std::move(send)),
        start_(std::move(start)),
        quorum_collector_(membership, net::JobOptions::Of(membership.options())) {}

  void OnBegin(uint64_t round, net::RoundTerms terms);
  // Every worker has finished the rounds below this one.
  void OnDone(uint64_t round);
  void OnGrant(const proto::Grant& grant, absl::Time now);

  // Without a scheduler, rounds below this one go on at the rate of the last grant.
  void GoAlone(uint64_t until) { alone_until_ = until; }

  // Returns when to call again if nothing else happens.
  absl::Time Advance(absl::Time now);

 private:
  struct Request {
    bool upward = false;
    bool binding = false;
    bool early = false;
    absl::Time sent_at;
    std::optional<proto::Grant> grant;
    bool announced = false;
    absl::Time stands_until;  // No further round may start under the grant from then on.
    bool used = false;        // A round has finished under the grant.
  };
  struct Wanted {
    uint64_t round;
    net::RoundTerms terms;
    bool collected = false;  // Until the round starts, further offers may join it.
  };
  struct Interval {
    absl::Time from;
    absl::Time to;
  };

  void CloseRound(absl::Time now);
  // Returns when to call again.
  absl::Time CollectQuorum(absl::Time now);
  absl::Time Prepare(absl::Time now);
  void Reserve(const net::RoundTerms& terms, absl::Time now);
  // With `stands`, the grant is kept, and the scheduler is only told of the finished rounds.
  void Release(bool stands = false);
  bool MayStand(const Request& request, absl::Time now) const;
  // Returns when the next round is likely to begin, where the last few came at a steady pace.
  std::optional<Interval> Forecast() const;

  const std::function<void(proto::ClientMessage)> send_;
  const StartRound start_;
  QuorumCollector quorum_collector_;

  uint64_t done_ = 0;
  uint64_t reported_ = 0;  // The scheduler has been told that the rounds below this are done.
  uint64_t alone_until_ = 0;
  std::optional<Wanted> wanted_;
  std::optional<Wanted> wanted_next_;  // A fast worker asks before a slow one is done.
  uint32_t revisions_ = 0;             // The wanted round's terms have gone out this often.

  uint64_t requests_ = 0;
  std::optional<Request> request_;
  absl::Time renew_at_;

  std::optional<absl::Time> idle_since_;
  std::deque<absl::Duration> gaps_;
  absl::Duration round_trip_;
  net::RoundTerms last_terms_{.share = 1};
};

}  // namespace banyan::server
