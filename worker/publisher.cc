#include "worker/publisher.h"

#include <unistd.h>

#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "net/io/signals_blocked.h"
#include "worker/join_options.h"

namespace banyan::worker {

absl::StatusOr<std::unique_ptr<Publisher>> Publisher::Open(const Settings& settings,
                                                           proto::Registration registration) {
  static const std::string kProcess = net::ClusterKey::Nonce();
  registration.set_process(absl::StrCat(kProcess, getpid()));
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options, ReadMemberOptions(settings));
  BANYAN_ASSIGN_OR_RETURN(std::unique_ptr<net::MemberRuntime> runtime,
                          ConnectRuntime(options.WithOneEngine()));
  std::unique_ptr<Publisher> publisher(new Publisher(std::move(runtime), registration));
  BANYAN_RETURN_IF_ERROR(publisher->pending_->Wait());
  return publisher;
}

Publisher::Publisher(std::unique_ptr<net::MemberRuntime> runtime,
                     const proto::Registration& registration)
    : runtime_(std::move(runtime)),
      member_(runtime_->context(), registration, Completing(pending_)) {
  const net::SignalsBlocked blocked;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "banyan-publish");
    absl::Status outcome = runtime_->Run(member_, stop);
    outcome.Update(absl::FailedPreconditionError("the publisher has been closed"));
    const std::lock_guard lock(mutex_);
    ended_ = outcome;
    if (!pending_->done()) pending_->Complete(outcome);
  });
}

Publisher::~Publisher() = default;

absl::Status Publisher::Ask(absl::AnyInvocable<void(PendingPtr)> request) {
  const auto pending = std::make_shared<Pending>();
  {
    const std::lock_guard lock(mutex_);
    BANYAN_RETURN_IF_ERROR(ended_);
    pending_ = pending;
  }
  runtime_->loop().Post([request = std::move(request), pending]() mutable { request(pending); });
  absl::Status status = pending->Wait();
  if (IsInterrupted(status)) thread_ = {};
  return status;
}

absl::StatusOr<Publisher::Committed> Publisher::Offer(const model::Manifest& share, Terms terms) {
  const net::Document listed(share.Encode());
  absl::Status status = share.Check();
  if (listed.body().size() > model::kMaxManifestBytes)
    status.Update(Invalid("the names and shapes of the tensors are too many to publish"));
  if (terms.metadata.size() > net::kMaxMetadataBytes)
    status.Update(
        Invalid("the metadata is larger than the limit of ", FormatSize(net::kMaxMetadataBytes)));
  if (!status.ok()) {
    Pass(std::string(status.message()));
    return status;
  }
  proto::FeedRequest::Offer offer;
  if (terms.number) offer.set_number(*terms.number);
  offer.set_metadata(std::move(terms.metadata));
  offer.mutable_checksums()->Assign(terms.checksums.begin(), terms.checksums.end());
  offer.set_clock_us(absl::ToUnixMicros(absl::Now()));
  feed::Commitment commitment;
  BANYAN_RETURN_IF_ERROR(Ask([&](const PendingPtr& pending) {
    member_.Offer(std::move(offer), listed,
                  [&commitment, pending](const absl::StatusOr<feed::Commitment>& answer) {
                    if (answer.ok()) commitment = *answer;
                    pending->Complete(answer.status());
                  });
  }));
  if (commitment.version.stamp() == 0) return Committed{commitment};
  if (const std::pair key(listed.digest(), commitment.duty.digest()); !duty_ || key != duty_of_) {
    BANYAN_ASSIGN_OR_RETURN(duty_, feed::Duty::Read(share, commitment.duty));
    duty_of_ = key;
  }
  return Committed{commitment, duty_};
}

void Publisher::Hold(feed::ImagePtr image) {
  runtime_->loop().Post(
      [this, image = std::move(image)]() mutable { member_.Hold(std::move(image)); });
}

void Publisher::Pass(std::string why) {
  runtime_->loop().Post([this, why = std::move(why)] { member_.Pass(why); });
}

absl::StatusOr<proto::FeedOrder::Reach> Publisher::AwaitSubscribers(
    std::optional<uint32_t> replicas) {
  proto::FeedOrder::Reach reach;
  BANYAN_RETURN_IF_ERROR(Ask([&](const PendingPtr& pending) {
    member_.AwaitSubscribers(replicas, [this, &reach, pending](const absl::Status& status) {
      if (status.ok() && member_.has_published()) reach = member_.reach();
      pending->Complete(status);
    });
  }));
  if (!reach.behind().empty())
    Log("warning: the last version is not everywhere: " + Printable(reach.behind()));
  return reach;
}

}  // namespace banyan::worker
