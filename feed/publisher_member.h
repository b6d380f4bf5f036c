// A PublisherMember is one rank of a publisher. A version takes two steps: Offer, and once that has
// been committed, Hold.
#pragma once

#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "base/completion.h"
#include "feed/feed_member.h"

namespace banyan::feed {

class PublisherMember final : public FeedMember {
 public:
  using OnCommitted = absl::AnyInvocable<void(absl::StatusOr<Commitment>)>;

  PublisherMember(net::MemberContext context, proto::Registration registration, Completion joined);

  // Only one Offer or AwaitSubscribers may be open. Each fails after a timeout with no progress.
  void Offer(proto::FeedRequest::Offer offer, net::Document share, OnCommitted done);
  // Completes when `replicas` subscribers have this rank's last version. With no number, there must
  // be a subscriber, and all that answer must have the version.
  void AwaitSubscribers(std::optional<uint32_t> replicas, Completion done);
  bool has_published() const { return last_stamp_ > 0; }
  const proto::FeedOrder::Reach& reach() const { return reach_; }

  // Gives up this turn in place of an offer. The other ranks' offers of this turn fail.
  void Pass(std::string_view why, std::optional<uint64_t> number = std::nullopt);

  void Hold(ImagePtr image);

 private:
  void OnAdmitted() override;
  absl::Status OnOrder(const proto::FeedOrder& order, absl::Time now) override;
  void Complete(proto::FeedRequest::Holdings& holdings) const override;
  std::optional<Trail> TrailBetween(uint64_t base, uint64_t stamp) const override {
    return history_.Between(base, stamp);
  }
  void SendOffer();
  void OnReach(const proto::FeedOrder::Reach& reach);
  bool Reached() const;
  absl::Status LateOffer() const;
  void Answer(absl::StatusOr<Commitment> answer);
  absl::Time Advance(absl::Time now) override;
  void OnFinished() override;
  bool waits_out_scheduler() const override { return joined_ == nullptr; }
  absl::Status Late(std::string_view what, std::string_view why) const;

  Completion joined_;
  proto::FeedRequest::Offer offer_;
  net::Document share_;
  History history_;
  absl::Time compared_at_;
  OnCommitted committed_;
  std::string awaited_ranks_;
  Completion reached_;
  proto::FeedOrder::Reach reach_;
  std::optional<uint32_t> replicas_;  // So many replicas are awaited.
  uint64_t turn_ = 0;
  bool has_committed_ = false;
  std::string why_passed_;
  std::optional<uint64_t> last_given_;  // The program gave this number for the last turn.
  bool withdrawn_ = false;
  uint64_t last_number_ = 0;
  uint64_t last_stamp_ = 0;
  uint64_t delivered_ = 0;  // The newest version that has reached everybody has this stamp.
  bool last_is_lost_ = false;
  uint64_t sent_bytes_ = 0;
  std::optional<absl::Time> moved_at_;
};

}  // namespace banyan::feed
