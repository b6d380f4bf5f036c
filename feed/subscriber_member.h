// A subscriber: puts each version together beside the last, and shows it once every byte is there.
// It also sends the version that it has to those who come later.
#pragma once

#include <functional>
#include <optional>

#include "feed/feed_member.h"
#include "feed/stage.h"

namespace banyan::feed {

// Says what a subscriber takes of the versions that have one manifest.
class Selector {
 public:
  virtual ~Selector() = default;
  // It replaces any question that is still open.
  virtual absl::Status Ask(model::Manifest manifest) = 0;
  // It gives nothing until it knows.
  virtual absl::StatusOr<std::optional<Selection>> Answer() = 0;
};

class SubscriberMember final : public FeedMember {
 public:
  // It also gets the bytes that it took to get the version.
  using OnVersion = std::function<void(const Copy& copy, uint64_t received_bytes)>;

  // Without a selector, it takes everything.
  SubscriberMember(net::MemberContext context, proto::Registration registration, Stage stage,
                   OnVersion on_version, std::unique_ptr<Selector> selector = nullptr);

 private:
  // A call that waits for the selector.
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
  bool occupied() const override { return false; }
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;

  absl::Status AnswerIfSelected();
  absl::Status AnswerCall(JobId delivery, const proto::Version& version);
  absl::Status TakeFrame(const net::TreeKey& tree, const net::Frame& frame);
  absl::Status TakeBlocks(std::string_view payload, std::string_view bodies);
  absl::Status Show();
  // Tells the scheduler why it is about to end, unless the cause is OK.
  absl::Status GiveUpOn(const absl::Status& cause);

  Stage stage_;
  const OnVersion on_version_;
  const std::unique_ptr<Selector> selector_;
  ArrangementPtr arrangement_;  // It is for the last manifest.
  std::optional<OpenCall> open_call_;
  // The stamp of its version, where it has found that in its folder, or that has been withdrawn.
  uint64_t unconfirmed_ = 0;
  uint64_t received_bytes_ = 0;  // They have come for the draft.
  // These blocks wait for their tree's next frame.
  absl::flat_hash_map<net::TreeKey, std::string> without_bodies_;
};

}  // namespace banyan::feed
