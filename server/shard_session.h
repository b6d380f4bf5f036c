// A shard's part in its job's rounds under one membership: its trees, its sums, and in the lead
// shard the reservations and barriers.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "proto/control.pb.h"
#include "server/aggregator.h"
#include "server/replicated_shard.h"
#include "server/round_lead.h"
#include "server/round_tuner.h"

namespace banyan::server {

class ShardSession final : private Aggregator::Outlet {
 public:
  using SendControl = std::function<void(proto::ClientMessage)>;

  // The replicated shard and the engine outlive it.
  ShardSession(const proto::Membership& membership, ReplicatedShard& replicated,
               net::Engine& engine, SendControl send);

  // Whether the tree is of the newest plan.
  bool IsCurrent(const net::TreeKey& tree) const { return tree == Key(tree.tree); }

  absl::Status OnPlan(const proto::Plan& plan);
  void OnTreeOpened(const net::TreePart& part) { rates_.push_back(part.rate); }
  void OnGrant(const proto::Grant& grant, absl::Time now);
  absl::Status OnFrame(uint32_t tree, net::Frame frame);

  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now, bool alone);
  bool idle() const { return aggregator_.idle(); }

 private:
  absl::Status Apply(net::Frame update) override;
  void Finish(uint32_t tree, net::Frame finish) override;

  absl::Status BecomeLead();
  absl::Status AnswerLookup(uint32_t tree, net::Frame frame);
  absl::Status AnswerStateRequest(uint32_t tree, net::Frame frame);
  absl::Status OnLeadFrame(const net::Frame& frame);
  void StartRound(uint64_t round, net::RoundTerms terms);
  absl::Status Start(const net::Frame& start);
  void SendResults();
  net::TreeKey Key(uint32_t tree) const {
    return {trees_.transfer, trees_.epoch, trees_.root, tree};
  }

  const proto::Membership membership_;
  const net::JobOptions options_ = net::JobOptions::Of(membership_.options());
  const net::IndexSet ranks_;
  ReplicatedShard& replicated_;
  net::Engine& engine_;
  const SendControl send_;
  net::TreeKey trees_;  // It names the trees of the newest plan, but for their numbers.
  std::vector<Rate> rates_;
  Aggregator aggregator_;
  // A write is confirmed only once the standby has it. A worker has few under way at a time.
  struct Answer {
    uint64_t updates = 0;  // The standby must have this many first.
    net::TreeKey tree;
    net::Frame frame;
  };
  std::deque<Answer> answers_;

  // Only the lead shard has the following.
  std::optional<RoundLead> lead_;
  std::optional<RoundTuner> tuner_;
  // These are the terms of an earlier try at the round that this membership resumes.
  std::optional<net::RoundTerms> earlier_terms_;
  bool tuned_ = false;  // The round in progress is one to learn from.
  absl::Status error_;
};

}  // namespace banyan::server
