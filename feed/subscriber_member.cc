#include "feed/subscriber_member.h"

#include <utility>

#include "base/status.h"

namespace banyan::feed {
namespace {

constexpr absl::Duration kSelectorPeriod = absl::Milliseconds(2);

}  // namespace

SubscriberMember::SubscriberMember(net::MemberContext context, proto::Registration registration,
                                   Stage stage, OnVersion on_version,
                                   std::unique_ptr<Selector> selector)
    : FeedMember(std::move(context), std::move(registration), proto::ROLE_SUBSCRIBER),
      stage_(std::move(stage)),
      on_version_(std::move(on_version)),
      selector_(std::move(selector)) {
  if (const CopyPtr copy = stage_.shown()) {
    unconfirmed_ = copy->version().stamp();
    images()[unconfirmed_] = copy;
    arrangement_ = copy->contents().arrangement;
  }
}

absl::Status SubscriberMember::OnOrder(const proto::FeedOrder& order, absl::Time /*now*/) {
  if (images().contains(order.confirmed())) {
    unconfirmed_ = 0;
    stage_.Confirm(true);
  }
  if (images().contains(order.withdrawn())) {
    unconfirmed_ = order.withdrawn();
    stage_.Confirm(false);
  }
  return absl::OkStatus();
}

void SubscriberMember::Complete(proto::FeedRequest::Holdings& holdings) const {
  holdings.set_selects(selector_ != nullptr);
  for (proto::Holding& holding : *holdings.mutable_all()) {
    holding.set_unconfirmed(holding.version().stamp() == unconfirmed_);
    holding.set_only_looks(stage_.shown()->arrangement().only_looks);
    holding.set_selection(stage_.shown()->arrangement().selection_digest());
  }
}

// The subscriber's error may have to be logged to the full disk, so the draft is dropped first.
absl::Status SubscriberMember::GiveUpOn(const absl::Status& cause) {
  if (cause.ok()) return cause;
  stage_.DropDraft();
  proto::FeedRequest request;
  request.set_failure(cause.message());
  Request(std::move(request));
  return cause;
}

absl::Status SubscriberMember::Expect(JobId delivery, const proto::Version& version,
                                      const net::Document& manifest) {
  return GiveUpOn([&]() -> absl::Status {
    if (!arrangement_ || arrangement_->manifest.digest() != manifest.digest()) {
      if (selector_) {
        BANYAN_ASSIGN_OR_RETURN(model::Manifest decoded, model::Manifest::Decode(manifest.body()));
        open_call_ = {delivery, version, manifest};
        return selector_->Ask(std::move(decoded));
      }
      BANYAN_ASSIGN_OR_RETURN(arrangement_, Arrangement::Of(manifest, std::nullopt));
    }
    return AnswerCall(delivery, version);
  }());
}

absl::Time SubscriberMember::Advance(absl::Time now) {
  if (const absl::Status status = open_call_ ? GiveUpOn(AnswerIfSelected()) : absl::OkStatus();
      !status.ok()) {
    open_call_.reset();
    Finish(status, net::Dismissal(status));
  }
  return std::min(FeedMember::Advance(now),
                  open_call_ ? now + kSelectorPeriod : absl::InfiniteFuture());
}

absl::Status SubscriberMember::AnswerIfSelected() {
  BANYAN_ASSIGN_OR_RETURN(const std::optional<Selection> selection, selector_->Answer());
  if (!selection || !open_call_) return absl::OkStatus();
  const OpenCall call = *std::move(open_call_);
  open_call_.reset();
  BANYAN_ASSIGN_OR_RETURN(arrangement_,
                          Arrangement::Of(call.manifest, Arrangement::EncodeSelection(*selection)));
  return AnswerCall(call.delivery, call.version);
}

absl::Status SubscriberMember::AnswerCall(JobId delivery, const proto::Version& version) {
  // This delivery will bring whatever an earlier one has left unfinished.
  without_bodies_.clear();
  net::Document lacking;
  if (!images().contains(version.stamp())) {
    if (stage_.draft() == nullptr || stage_.draft()->version().stamp() != version.stamp()) {
      BANYAN_RETURN_IF_ERROR(stage_.Begin(version, arrangement_));
      received_bytes_ = 0;
    }
    lacking = stage_.draft()->Expect();
    if (stage_.draft()->whole()) BANYAN_RETURN_IF_ERROR(Show());
  }
  proto::FeedRequest request;
  request.mutable_present()->set_id(static_cast<uint64_t>(delivery));
  request.mutable_present()->set_selection(arrangement_->selection_digest());
  Pack(lacking, *request.mutable_present()->mutable_lacking());
  Request(std::move(request));
  return absl::OkStatus();
}

std::optional<net::Closure> SubscriberMember::OnTreeOpened(const net::TreePart& part) {
  if (!part.is_root() && !outcome()) return std::nullopt;
  return FeedMember::OnTreeOpened(part);
}

// A wrong block ends only its delivery.
absl::Status SubscriberMember::OnTreeFrame(const net::TreeKey& tree, net::Frame frame) {
  const Draft* const draft = stage_.draft();
  if (frame.header.type != net::FrameType::kData || draft == nullptr ||
      frame.header.position != draft->version().stamp())
    return absl::OkStatus();
  received_bytes_ += frame.wire_bytes();
  const absl::Status status = TakeFrame(tree, frame);
  if (absl::IsDataLoss(status)) {
    BreakOff(tree.transfer.job, WithContext(status, "the subscriber on " + node()));
  } else if (!status.ok()) {
    Finish(GiveUpOn(status), net::Dismissal(status));
  }
  return absl::OkStatus();
}

absl::Status SubscriberMember::TakeFrame(const net::TreeKey& tree, const net::Frame& frame) {
  const BlockFrame kind{frame.header.kind};
  if (kind == BlockFrame::kBlocks) return TakeBlocks(frame.payload.view(), {});
  if (kind == BlockFrame::kBlocksBeforeBodies) {
    without_bodies_[tree] = frame.payload.view();
    return absl::OkStatus();
  }
  const auto blocks = without_bodies_.extract(tree);
  return blocks ? TakeBlocks(blocks.mapped(), frame.payload.view()) : absl::OkStatus();
}

absl::Status SubscriberMember::TakeBlocks(std::string_view payload, std::string_view bodies) {
  Draft& draft = *stage_.draft();
  const bool awaited = draft.awaits();
  BANYAN_RETURN_IF_ERROR(draft.TakeBlocks(payload, bodies));
  if (draft.whole()) return Show();
  if (awaited && !draft.awaits()) {
    proto::FeedRequest request;
    request.set_needs_whole(true);
    Request(std::move(request));
  }
  return absl::OkStatus();
}

absl::Status SubscriberMember::Show() {
  BANYAN_RETURN_IF_ERROR(stage_.Show());
  const CopyPtr copy = stage_.shown();
  unconfirmed_ = 0;
  on_version_(*copy, received_bytes_);
  images() = {{copy->version().stamp(), copy}};
  ReportHoldings();
  return absl::OkStatus();
}

}  // namespace banyan::feed
