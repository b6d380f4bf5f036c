// A ShardSession is a shard's part in its job's rounds under one membership: it opens the trees,
// begins and ends each round for its ShardStripes, and answers requests. The lead shard's also has
// the reservations and barriers. It is made and destroyed while the engines are paused.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "net/control/registration.h"
#include "net/engine/tally.h"
#include "net/wire/round_report.h"
#include "proto/control.pb.h"
#include "server/replicated_shard.h"
#include "server/round_lead.h"
#include "server/round_tuner.h"
#include "server/shard_stripes.h"

namespace banyan::server {

class ShardSession {
 public:
  using SendControl = std::function<void(proto::ClientMessage)>;

  // The replicated shard and the engine must outlive the session.
  ShardSession(const proto::Membership& membership, ReplicatedShard& replicated, net::Engine& home,
               SendControl send);

  // Returns whether the tree is of the newest plan.
  bool IsCurrent(const net::TreeKey& tree) const { return trees_.Has(tree); }
  bool grouped() const { return trees_.groups() > 1; }
  void CloseTrees(const net::Closure& closure);

  // The engines are paused for these five.
  absl::Status OnPlan(const proto::Plan& plan);
  void OnTreeOpened(const net::TreePart& part) {
    rates_[trees_.shard()][part.key.tree] = part.rate;
  }
  // Tells the engines when a fetch has begun or ended.
  void FollowFetches();
  void Halt();
  bool idle() const;

  void OnGrant(const proto::Grant& grant, absl::Time now);
  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now, bool alone);

 private:
  // ShardStripes calls the next five on the home engine's thread.
  friend class ShardStripes;
  absl::Status OnControlFrame(uint32_t tree, net::Frame frame);
  absl::Status Start(const net::Frame& start);
  absl::Status Apply(const net::Frame& update);
  void Replicate(const net::Frame& update, std::optional<net::Frame> result);
  absl::Status Finish(uint32_t tree, net::Frame finish);

  absl::Status Begin(const net::Frame& start);
  ShardStripes& EngineOf(uint32_t tree) {
    return by_engine_[stripes_.EngineOf(tree, by_engine_.size())];
  }
  absl::Status BecomeLead();
  absl::Status AnswerLookup(uint32_t tree, net::Frame frame);
  absl::Status AnswerStateRequest(uint32_t tree, net::Frame frame);
  absl::Status OnLeadFrame(uint32_t group, const net::Frame& frame);
  void StartRound(uint64_t round, net::RoundTerms terms);
  bool Repeats(uint64_t round, const net::RoundTerms& terms) const;
  void SendResults();

  const proto::Membership membership_;
  const net::JobOptions options_ = net::JobOptions::Of(membership_.options());
  const net::IndexSet ranks_;
  ReplicatedShard& replicated_;
  net::Engine& home_;
  const SendControl send_;
  ShardTrees trees_;
  const net::Stripes stripes_ = net::StripesOf(membership_);
  // Each shard has an entry, but only this one's rates are known.
  std::vector<std::vector<Rate>> rates_;
  std::optional<model::ChunkSizes>
      dealt_for_;  // This is set once the current trees have had a round's terms.
  std::optional<uint64_t> round_;
  net::Participants participants_;
  size_t lanes_ = 0;  // This count and the next are over all trees.
  size_t open_lanes_ = 0;
  std::vector<ResultLog::Entry> finishes_;  // These frames wait for the round's last lane.
  bool fetching_ = false;
  const net::Courier courier_{home_.all()};
  std::deque<ShardStripes> by_engine_;
  // A write is confirmed only once the standby has it. A worker has few under way at a time.
  struct Answer {
    uint64_t updates = 0;  // The standby must have this many updates first.
    net::TreeKey tree;
    net::Frame frame;
  };
  std::deque<Answer> answers_;

  // Only the lead shard has the following.
  std::optional<RoundLead> lead_;
  std::optional<RoundTuner> tuner_;
  // These three merge what the groups say, as a tree's nodes do within one.
  net::Tally<uint64_t> done_{trees_.groups()};
  net::RoundReport report_;
  net::Tally<net::BarrierMark> barriers_{trees_.groups()};
  // An earlier try at the round that this membership resumes had these terms.
  std::optional<net::RoundTerms> earlier_terms_;
  // `started_` has the last round to have started on the newest trees, and its terms.
  std::optional<std::pair<uint64_t, net::RoundTerms>> started_;
  bool tuned_ = false;  // The round in progress is one to learn from.
  absl::Status error_;
};

}  // namespace banyan::server
