// One rank of a publisher, as its caller sees it. The member runs on a thread of its own. One
// thread at a time may call it, and an interruption ends it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>

#include "absl/status/statusor.h"
#include "feed/publisher_member.h"
#include "worker/pending.h"
#include "worker/settings.h"

namespace banyan::worker {

class Publisher {
 public:
  static absl::StatusOr<std::unique_ptr<Publisher>> Open(const Settings& settings,
                                                         proto::Registration registration);
  ~Publisher();

  struct Piece {
    proto::Slice slice;
    const std::byte* data;
  };
  // These return once every rank has offered its share. This one has then copied the pieces.
  absl::StatusOr<proto::Version> Publish(std::span<const Piece> pieces,
                                         std::optional<uint64_t> number);
  absl::StatusOr<proto::Version> Publish(model::File whole);
  // A rank that cannot give its share calls it, so that the version fails at all ranks.
  void Pass(std::string why);
  // It does what a PublisherMember's does.
  absl::StatusOr<proto::FeedOrder::Reach> AwaitSubscribers(std::optional<uint32_t> replicas);

 private:
  Publisher(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration);

  absl::StatusOr<proto::FeedOrder::Committed> Commit(proto::FeedRequest::Offer offer);
  void Hold(const proto::Version& version, model::File file, net::ByteRanges ranges);
  // Has the member's thread run the request, which completes the Pending, and waits for that.
  absl::Status Ask(absl::AnyInvocable<void(PendingPtr)> request);

  const std::unique_ptr<net::MemberRuntime> runtime_;
  const bool has_others_;  // Other ranks.
  std::mutex mutex_;
  PendingPtr pending_ = std::make_shared<Pending>();
  absl::Status ended_;  // It is set when the thread ends.
  feed::PublisherMember member_;
  std::jthread thread_;
};

}  // namespace banyan::worker
