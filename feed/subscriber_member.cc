#include "feed/subscriber_member.h"

#include <utility>

#include "base/status.h"

namespace banyan::feed {
namespace {

constexpr uint64_t kSyncedAtOnce = kMiB;
// The disk may be this far behind. Otherwise the last sync could take as long as the whole file.
constexpr uint64_t kMaxUnsynced = 32 * kMiB;

}  // namespace

SubscriberMember::SubscriberMember(net::MemberContext context, proto::Registration registration,
                                   Stage stage, OnVersion on_version)
    : FeedMember(std::move(context), std::move(registration), proto::ROLE_SUBSCRIBER),
      stage_(std::move(stage)),
      on_version_(std::move(on_version)) {
  if (const ImagePtr image = stage_.TakeRecovered()) {
    unconfirmed_ = image->version().stamp();
    images()[unconfirmed_] = image;
  }
}

absl::Status SubscriberMember::OnOrder(const proto::FeedOrder& order, absl::Time /*now*/) {
  if (const auto found = images().find(order.confirmed().stamp()); found != images().end()) {
    unconfirmed_ = 0;
    launch_ = order.confirmed().launch();
    Stage::Confirm(*found->second);
  }
  if (const auto found = images().find(order.withdrawn()); found != images().end()) {
    unconfirmed_ = order.withdrawn();
    Stage::Withdraw(*found->second);
  }
  return absl::OkStatus();
}

void SubscriberMember::Complete(proto::FeedRequest::Holdings& holdings) const {
  for (proto::Holding& holding : *holdings.mutable_all()) {
    holding.set_unconfirmed(holding.version().stamp() == unconfirmed_);
    holding.mutable_version()->set_launch(launch_);
  }
}

// A full disk may be where its last words are to go, so it makes room first.
absl::Status SubscriberMember::GiveUp(const absl::Status& cause) {
  partial_.reset();
  stage_.DropPartial();
  proto::FeedRequest request;
  request.set_failure(cause.message());
  Request(std::move(request));
  return cause;
}

absl::StatusOr<net::ByteRanges> SubscriberMember::Expect(JobId delivery,
                                                         const proto::Version& version) {
  delivery_ = delivery;
  if (images().contains(version.stamp())) return net::ByteRanges();
  if (!partial_ || partial_->version.stamp() != version.stamp()) {
    partial_.reset();
    absl::StatusOr<model::File> file = stage_.Begin(version);
    if (!file.ok()) return GiveUp(file.status());
    partial_.emplace(version, *std::move(file), BlockSums(version.bytes()));
  }
  return partial_->ranges.Complement(version.bytes());
}

std::optional<net::Closure> SubscriberMember::OnTreeOpened(const net::TreePart& part) {
  if (part.key.transfer.job == delivery_ && !outcome()) return std::nullopt;
  return FeedMember::OnTreeOpened(part);
}

// A wrong chunk ends only its delivery.
absl::Status SubscriberMember::OnTreeFrame(const net::TreeKey& tree, net::Frame frame) {
  if (frame.header.type != net::FrameType::kData || tree.transfer.job != delivery_ || !partial_)
    return absl::OkStatus();
  Partial& partial = *partial_;
  partial.received_bytes += frame.wire_bytes();
  const absl::StatusOr<memory::Payload> bytes = Decode(frame, partial.version.bytes());
  if (!bytes.ok()) {
    // Its copy of the last version is the likely cause, so the next try does without it.
    if (frame.header.codec == kernels::Codec::kChanges) images().clear();
    ReportHoldings();
    BreakOff(std::exchange(delivery_, {}),
             WithContext(bytes.status(), "the subscriber on " + node()));
  } else if (const absl::Status status = Store(partial, frame.header.position, *bytes);
             !status.ok()) {
    Finish(GiveUp(status), net::Dismissal(status));
  }
  return absl::OkStatus();
}

absl::StatusOr<memory::Payload> SubscriberMember::Decode(const net::Frame& frame,
                                                         uint64_t version_bytes) {
  const uint64_t offset = frame.header.position;
  memory::Payload bytes = frame.payload;
  if (frame.header.codec == kernels::Codec::kChanges) {
    if (images().empty()) return net::ProtocolError("changes came to no version");
    const std::span changes(frame.payload.data(), frame.payload.size());
    BANYAN_ASSIGN_OR_RETURN(const uint32_t size, ChangedSize(changes));
    bytes = engine().pool().Take(size);
    BANYAN_RETURN_IF_ERROR(images().begin()->second->Read(offset, {bytes.data(), size}));
    BANYAN_RETURN_IF_ERROR(ApplyChanges(changes, {bytes.data(), size}));
  }
  if (offset > version_bytes || bytes.size() > version_bytes - offset)
    return net::ProtocolError("a chunk lies outside its version");
  if (ChunkChecksum({bytes.data(), bytes.size()}) != frame.header.value)
    return absl::DataLossError("a chunk has the wrong checksum");
  return bytes;
}

absl::Status SubscriberMember::Store(Partial& partial, uint64_t offset,
                                     const memory::Payload& bytes) {
  // A delivery brings what any of its subscribers lacks, so this one may have parts of the chunk.
  const uint64_t end = offset + bytes.size();
  const uint64_t written_before = partial.written_bytes;
  for (uint64_t at = offset; at < end;) {
    const net::ByteRanges::Range held =
        partial.ranges.From(at).value_or(net::ByteRanges::Range{end, end});
    const std::span<const std::byte> fresh(bytes.data() + (at - offset),
                                           std::min(held.first, end) - at);
    BANYAN_RETURN_IF_ERROR(partial.file.Write(at, fresh));
    partial.sums.Add(at, fresh);
    partial.written_bytes += fresh.size();
    at = held.end;
  }
  partial.ranges.Add({offset, end});
  const auto has_passed = [&](uint64_t period) {
    return partial.written_bytes / period > written_before / period;
  };
  if (has_passed(kMaxUnsynced)) BANYAN_RETURN_IF_ERROR(partial.file.AwaitStartedSync());
  if (has_passed(kSyncedAtOnce)) partial.file.StartSync();
  if (!partial.ranges.Covers({0, partial.version.bytes()})) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(
      const ImagePtr image,
      stage_.Show(partial.version, std::move(partial.file), std::move(partial.sums)));
  unconfirmed_ = 0;
  launch_ = image->version().launch();
  on_version_(*image, partial.received_bytes);
  images() = {{image->version().stamp(), image}};
  partial_.reset();
  ReportHoldings();
  return absl::OkStatus();
}

}  // namespace banyan::feed
