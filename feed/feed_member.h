// FeedMember is the base of publishers and subscribers: they hold versions, report which, and send
// them when they are told to. Like every Member, it is protocol logic.
#pragma once

#include <map>
#include <optional>

#include "feed/sender.h"
#include "net/member/member.h"

namespace banyan::feed {

class FeedMember : public net::Member, private net::TransferClient {
 public:
  void Stop() override;

 protected:
  FeedMember(net::MemberContext context, proto::Registration registration, proto::Role role);

  // The scheduler has admitted the member, for the first time or again.
  virtual void OnAdmitted() {}
  virtual absl::Status OnOrder(const proto::FeedOrder& order, absl::Time now) = 0;
  // Adds what only one kind of member has to say.
  virtual void Complete(proto::FeedRequest::Holdings& holdings) const = 0;
  // Prepares to receive the version, and answers the scheduler with what the member lacks.
  virtual absl::Status Expect(JobId delivery, const proto::Version& version,
                              const net::Document& manifest);
  // Returns what it knows of the changes between the two versions.
  virtual std::optional<Trail> TrailBetween(uint64_t /*base*/, uint64_t /*stamp*/) const {
    return std::nullopt;
  }

  absl::Time Advance(absl::Time now) override;
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;

  // The images are keyed by stamp. After a change, call ReportHoldings.
  std::map<uint64_t, ImagePtr>& images() { return images_; }
  void ReportHoldings();
  void Request(proto::FeedRequest request) const;
  // Whatever is packed must be requested at once, and all that comes must be unpacked in order.
  void Pack(const net::Document& document, proto::Document& out);
  absl::StatusOr<net::Document> Unpack(const proto::Document& document) {
    return received_.Unpack(document);
  }
  void BreakOff(JobId leg, const absl::Status& cause);
  bool is_sending() const;

 private:
  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) final;
  void AskAgain() final;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) final;

  absl::Status OnCall(const proto::FeedOrder::Call& call);
  absl::Status OnSend(const proto::FeedOrder::Send& order);
  void Describe(uint64_t digest);
  ImagePtr Find(uint64_t stamp) const;

  const uint32_t parts_;
  bool admitted_ = false;
  std::map<uint64_t, ImagePtr> images_;
  std::map<JobId, Sender> senders_;  // The senders are keyed by leg.
  net::RecentDocuments sent_ = net::RecentDocuments::ToScheduler();
  net::RecentDocuments received_ = net::RecentDocuments::FromScheduler();
};

}  // namespace banyan::feed
