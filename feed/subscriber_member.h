// A subscriber: puts each version together beside the last, and shows it once every byte is there.
// It also sends the version that it has to those who come later.
#pragma once

#include <functional>
#include <optional>

#include "feed/feed_member.h"
#include "feed/stage.h"

namespace banyan::feed {

class SubscriberMember final : public FeedMember {
 public:
  // It also gets the bytes that it took to get the version.
  using OnVersion = std::function<void(const Image& image, uint64_t received_bytes)>;

  SubscriberMember(net::MemberContext context, proto::Registration registration, Stage stage,
                   OnVersion on_version);

 private:
  // It outlasts a delivery that breaks off, so that the next brings only the rest.
  struct Partial {
    proto::Version version;
    model::File file;
    BlockSums sums;
    net::ByteRanges ranges;
    uint64_t received_bytes = 0;
    uint64_t written_bytes = 0;
  };

  absl::Status OnOrder(const proto::FeedOrder& order, absl::Time now) override;
  void Complete(proto::FeedRequest::Holdings& holdings) const override;
  absl::StatusOr<net::ByteRanges> Expect(JobId delivery, const proto::Version& version) override;
  bool occupied() const override { return false; }
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;

  absl::StatusOr<memory::Payload> Decode(const net::Frame& frame, uint64_t version_bytes);
  absl::Status Store(Partial& partial, uint64_t offset, const memory::Payload& bytes);
  // Tells the scheduler why it is about to end.
  absl::Status GiveUp(const absl::Status& cause);

  Stage stage_;
  const OnVersion on_version_;
  JobId delivery_{};
  // The stamp of its version, where it has found that in its folder, or that has been withdrawn.
  uint64_t unconfirmed_ = 0;
  std::string launch_;  // This is the launch of its version. A folder does not say.
  std::optional<Partial> partial_;
};

}  // namespace banyan::feed
