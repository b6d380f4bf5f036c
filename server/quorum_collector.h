// A QuorumCollector, in the lead shard, decides from offers when a round closes and whom it counts.
#pragma once

#include <cstdint>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "net/control/job_options.h"
#include "net/wire/round_terms.h"
#include "proto/job.pb.h"

namespace banyan::server {

class QuorumCollector {
 public:
  QuorumCollector(const proto::Membership& membership, const net::JobOptions& options);

  void OnOffer(uint64_t round, net::RoundTerms offer);

  // Returns the round that the offers are for.
  uint64_t round() const { return round_; }
  // Returns when the round may start, which may be never until further offers come.
  absl::Time ClosesAt(absl::Time now);
  // Returns the terms of a round that may start. They count all offers that have come so far.
  net::RoundTerms Terms() const;

 private:
  const net::IndexSet ranks_;
  const bool all_attached_;
  const bool asynchronous_;
  const uint32_t quorum_;
  const absl::Duration deadline_;
  const absl::Duration longest_grace_;

  uint64_t round_ = 0;
  absl::btree_map<Rank, net::RoundTerms> offers_;
  uint32_t whole_ = 0;  // This many offers wait for all workers, and count in no other round.
  // The next three fields describe the other offers.
  uint32_t contributing_ = 0;
  absl::Duration grace_ = longest_grace_;  // The deadline begins to count after this long.
  absl::Time due_ = absl::InfiniteFuture();
};

}  // namespace banyan::server
