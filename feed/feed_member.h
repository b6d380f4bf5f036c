// What publishers and subscribers have in common: they hold versions, say which, and send them when
// they are told to. Protocol logic, like every Member.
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

  // The scheduler has let it in, for the first time or again.
  virtual void OnAdmitted() {}
  virtual absl::Status OnOrder(const proto::FeedOrder& order, absl::Time now) = 0;
  // Adds what only one kind of member has to say.
  virtual void Complete(proto::FeedRequest::Holdings& holdings) const = 0;
  // Returns what it lacks of the version.
  virtual absl::StatusOr<net::ByteRanges> Expect(JobId delivery, const proto::Version& version);

  absl::Time Advance(absl::Time now) override;
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) override;
  absl::Status OnTreeFrame(const net::TreeKey& /*tree*/, net::Frame /*frame*/) override {
    return absl::OkStatus();
  }

  // It is keyed by stamp. After a change, call ReportHoldings.
  std::map<uint64_t, ImagePtr>& images() { return images_; }
  void ReportHoldings();
  void Request(proto::FeedRequest request) const;
  void BreakOff(JobId delivery, const absl::Status& cause);

 private:
  void OnMessage(const proto::SchedulerMessage& message, absl::Time now) final;
  void AskAgain() final;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) final;

  absl::Status OnCall(const proto::FeedOrder::Call& call);
  void OnSend(const proto::FeedOrder::Send& order);
  ImagePtr Find(uint64_t stamp) const;

  const uint32_t parts_;
  bool admitted_ = false;
  std::map<uint64_t, ImagePtr> images_;
  std::map<JobId, Sender> senders_;
};

}  // namespace banyan::feed
