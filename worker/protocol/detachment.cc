#include "worker/protocol/detachment.h"

#include <utility>

#include "base/status.h"

namespace banyan::worker {
namespace {

// The result is empty where the shard has served no round since it got its state.
RoundAttendance ReadAttendance(std::string_view bytes) {
  const std::optional<net::Participants> participants = net::Participants::Take(bytes);
  const std::optional<net::IndexSet> finishers = net::IndexSet::Decode(bytes);
  if (!participants || !finishers) return {};
  return {participants->Among(*finishers),
          participants->Among(net::IndexSet::Range(0, net::kMaxWorkers)).Without(*finishers)};
}

}  // namespace

absl::Time Detachment::Advance(absl::Time now) {
  if (fetch_ || !setup_.quorum_policy.waiting()) return absl::InfiniteFuture();
  const std::optional<net::IndexSet> lacking = setup_.quorum_policy.Lacking();
  if (!lacking) return now + absl::Milliseconds(1);
  needs_trees_ |= lacking->empty() || setup_.lossy;
  if (needs_trees_) return absl::InfiniteFuture();
  fetch_.emplace();
  Ask(wanted_ = *lacking);
  return absl::InfiniteFuture();
}

void Detachment::Ask(const net::IndexSet& tensors) const {
  proto::ClientMessage message;
  message.mutable_fetch()->set_tensors(tensors.Encoded());
  setup_.send(std::move(message));
}

void Detachment::EndFetch() {
  if (fetch_) last_ticket_ = fetch_->ticket;
  fetch_.reset();
  setup_.engine.Close(setup_.fetches, net::Closure::Done());
  Ask({});
}

std::optional<net::Closure> Detachment::OnTreeOpened(const net::TreePart& part) {
  if (part.key.transfer == setup_.fetches) return std::nullopt;
  return net::Closure::Broken("the values are for another worker");
}

void Detachment::OnTreeClosed(const net::TreeKey& stream, const net::Closure& closure) {
  if (!closure.done() && stream.epoch > last_ticket_) needs_trees_ = true;
}

absl::Status Detachment::OnTreeFrame(const net::TreeKey& stream, net::Frame frame) {
  if (!fetch_ || stream.epoch <= last_ticket_) return absl::OkStatus();
  Fetch& fetch = *fetch_;
  // A stream from an earlier time away may still come.
  if (std::exchange(fetch.ticket, stream.epoch) != stream.epoch) fetch = {.ticket = stream.epoch};
  if (net::UpdateKind{frame.header.kind} != net::UpdateKind::kFetched) return Take(fetch, frame);
  const uint64_t version = frame.header.position;
  const bool agrees = fetch.shards_done++ == 0 || fetch.results.version == version;
  fetch.results.version = version;
  if (agrees && version != net::kInMidRound) {
    if (stream.root == 0) fetch.attendance = ReadAttendance(frame.payload.view());
    if (fetch.shards_done < frame.header.value) return absl::OkStatus();
    setup_.quorum_policy.OnFetched(fetch.results, fetch.attendance);
  }
  EndFetch();
  return absl::OkStatus();
}

absl::Status Detachment::Take(Fetch& fetch, const net::Frame& frame) const {
  const uint32_t tensor = frame.header.value;
  const uint64_t offset = frame.header.position;
  if (!wanted_.Contains(tensor)) return absl::OkStatus();
  const uint64_t bytes = setup_.copies.model().tensors[tensor].bytes();
  if (offset > bytes || frame.payload.size() > bytes - offset)
    return net::ProtocolError("a value lies outside its tensor");
  Copy& copy = fetch.results.tensors[tensor].copy;
  if (!copy) {
    BANYAN_ASSIGN_OR_RETURN(copy, setup_.copies.Take(tensor));
  }
  return setup_.copies.Transfer(tensor, frame.payload.data(), copy.get() + offset,
                                frame.payload.size());
}

}  // namespace banyan::worker
