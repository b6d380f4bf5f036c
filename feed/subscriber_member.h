// A SubscriberMember puts each version together beside the last, and shows it once every byte is
// there. It also sends the version that it has to subscribers that come later.
#pragma once

#include <functional>
#include <optional>

#include "feed/feed_member.h"
#include "feed/stage.h"

namespace banyan::feed {

// A Selector says what a subscriber takes of the versions that have one manifest.
class Selector {
 public:
  virtual ~Selector() = default;
  // Replaces any question that is still open.
  virtual absl::Status Ask(model::Manifest manifest) = 0;
  // Returns nothing until the selection is known.
  virtual absl::StatusOr<std::optional<Selection>> Answer() = 0;
};

class SubscriberMember final : public FeedMember {
 public:
  // `received_bytes` is the traffic that it took to get the version.
  using OnVersion = std::function<void(const Copy& copy, uint64_t received_bytes)>;

  // Without a selector, the subscriber takes everything.
  SubscriberMember(net::MemberContext context, proto::Registration registration, Stage stage,
                   OnVersion on_version, std::unique_ptr<Selector> selector = nullptr);

 private:
  // An OpenCall is a call of the scheduler's that waits for the selector.
  struct OpenCall {
    JobId delivery{};
    proto::Version version;
    net::Document manifest;
  };

  absl::Status OnOrder(const proto::FeedOrder& order, absl::Time now) override;
  void Complete(proto::FeedRequest::Holdings& holdings) const override;
  absl::Status Expect(JobId delivery, const proto::Version& version,
                      const net::Document& manifest) override;
  void OnAdmitted() override { open_call_.reset(); }
  absl::Time Advance(absl::Time now) override;
  bool waits_out_scheduler() const override { return false; }
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;

  absl::Status AnswerIfSelected();
  absl::Status AnswerCall(JobId delivery, const proto::Version& version);
  absl::Status TakeFrame(const net::TreeKey& tree, const net::Frame& frame);
  absl::Status TakeBlocks(std::string_view payload, std::string_view bodies);
  absl::Status Show();
  // Tells the scheduler why the subscriber is about to end, unless the cause is OK.
  absl::Status GiveUpOn(const absl::Status& cause);

  Stage stage_;
  const OnVersion on_version_;
  const std::unique_ptr<Selector> selector_;
  ArrangementPtr arrangement_;  // The arrangement is for the last manifest.
  std::optional<OpenCall> open_call_;
  // A version that was found in the folder, or has been withdrawn, has its stamp here.
  uint64_t unconfirmed_ = 0;
  uint64_t received_bytes_ = 0;  // So many bytes have come for the draft.
  // These blocks wait for their tree's next frame.
  absl::flat_hash_map<net::TreeKey, std::string> without_bodies_;
};

}  // namespace banyan::feed
