// A Publisher is one rank of a publisher, as its caller sees it. The member runs on a thread of its
// own. One thread at a time may call a Publisher, and an interruption ends it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <string>
#include <utility>
#include <vector>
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

  struct Terms {
    std::optional<uint64_t> number;
    std::string metadata;
    std::vector<uint64_t> checksums;  // The checksums are as in proto::FeedRequest::Offer.
  };
  struct Committed {
    feed::Commitment commitment;
    std::shared_ptr<const feed::Duty> duty;  // The duty is null for a version that is lost.
  };
  // A version takes two steps. The first returns once every rank has offered its share. The second
  // takes an image of the duty's parts.
  absl::StatusOr<Committed> Offer(const model::Manifest& share, Terms terms);
  void Hold(feed::ImagePtr image);
  // A rank that cannot give its share calls Pass, so that the version fails at all ranks.
  void Pass(std::string why);
  // Does what PublisherMember::AwaitSubscribers does, and waits for the answer.
  absl::StatusOr<proto::FeedOrder::Reach> AwaitSubscribers(std::optional<uint32_t> replicas);

 private:
  Publisher(std::unique_ptr<net::MemberRuntime> runtime, const proto::Registration& registration);

  // Has the member's thread run the request, which completes the Pending, and waits for that.
  absl::Status Ask(absl::AnyInvocable<void(PendingPtr)> request);

  const std::unique_ptr<net::MemberRuntime> runtime_;
  // The same share and the same answer give this duty again.
  std::pair<uint64_t, uint64_t> duty_of_;
  std::shared_ptr<const feed::Duty> duty_;
  std::mutex mutex_;
  PendingPtr pending_ = std::make_shared<Pending>();
  absl::Status ended_;  // The status is set when the thread ends.
  feed::PublisherMember member_;
  std::jthread thread_;
};

}  // namespace banyan::worker
