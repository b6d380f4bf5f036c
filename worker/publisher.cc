#include "worker/publisher.h"

#include <unistd.h>

#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/io/signals_blocked.h"
#include "worker/join_options.h"

namespace banyan::worker {

absl::StatusOr<std::unique_ptr<Publisher>> Publisher::Open(const Settings& settings,
                                                           proto::Registration registration) {
  static const std::string kProcess = net::ClusterKey::Nonce();
  registration.set_process(absl::StrCat(kProcess, getpid()));
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options, ReadMemberOptions(settings));
  BANYAN_ASSIGN_OR_RETURN(std::unique_ptr<net::MemberRuntime> runtime,
                          ConnectRuntime(options.ForFeed()));
  std::unique_ptr<Publisher> publisher(new Publisher(std::move(runtime), registration));
  BANYAN_RETURN_IF_ERROR(publisher->pending_->Wait());
  return publisher;
}

Publisher::Publisher(std::unique_ptr<net::MemberRuntime> runtime,
                     const proto::Registration& registration)
    : runtime_(std::move(runtime)),
      has_others_(net::JobOptions::Of(registration.options()).workers() > 1),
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

absl::StatusOr<proto::FeedOrder::Committed> Publisher::Commit(proto::FeedRequest::Offer offer) {
  if (offer.ByteSizeLong() > net::kMaxControlMessageBytes / 2) {
    constexpr const char* kWhy = "the names and shapes of the tensors are too many to publish";
    Pass(kWhy);
    return Invalid(kWhy);
  }
  offer.set_clock_us(absl::ToUnixMicros(absl::Now()));
  proto::FeedOrder::Committed committed;
  BANYAN_RETURN_IF_ERROR(Ask([&](const PendingPtr& pending) {
    member_.Offer(std::move(offer),
                  [&committed, pending](absl::StatusOr<proto::FeedOrder::Committed> answer) {
                    if (answer.ok()) committed.Swap(&*answer);
                    pending->Complete(answer.status());
                  });
  }));
  return committed;
}

void Publisher::Hold(const proto::Version& version, model::File file, net::ByteRanges ranges) {
  runtime_->loop().Post([this, image = std::make_shared<feed::Image>(version, std::move(file),
                                                                     std::move(ranges))]() mutable {
    member_.Hold(std::move(image));
  });
}

absl::StatusOr<proto::Version> Publisher::Publish(std::span<const Piece> pieces,
                                                  std::optional<uint64_t> number) {
  proto::FeedRequest::Offer offer;
  if (number) offer.set_number(*number);
  for (const Piece& piece : pieces) {
    proto::Slice& slice = *offer.add_slices() = piece.slice;
    if (has_others_) slice.set_checksum(feed::ChunkChecksum({piece.data, slice.bytes()}));
  }
  BANYAN_ASSIGN_OR_RETURN(const proto::FeedOrder::Committed committed, Commit(std::move(offer)));
  if (committed.version().stamp() == 0) return committed.version();
  BANYAN_ASSIGN_OR_RETURN(model::File file, model::File::InMemory(committed.version().bytes()));
  net::ByteRanges ranges({0, committed.header().size()});
  BANYAN_RETURN_IF_ERROR(file.Write(0, std::as_bytes(std::span(committed.header()))));
  for (size_t index = 0; index < pieces.size(); ++index) {
    const uint64_t offset = committed.offsets(static_cast<int>(index));
    if (offset == 0) continue;
    BANYAN_RETURN_IF_ERROR(file.Write(offset, {pieces[index].data, pieces[index].slice.bytes()}));
    ranges.Add({offset, offset + pieces[index].slice.bytes()});
  }
  Hold(committed.version(), std::move(file), std::move(ranges));
  return committed.version();
}

absl::StatusOr<proto::Version> Publisher::Publish(model::File whole) {
  proto::FeedRequest::Offer offer;
  offer.set_file_bytes(whole.size());
  BANYAN_ASSIGN_OR_RETURN(const proto::FeedOrder::Committed committed, Commit(std::move(offer)));
  Hold(committed.version(), std::move(whole), net::ByteRanges({0, committed.version().bytes()}));
  return committed.version();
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
