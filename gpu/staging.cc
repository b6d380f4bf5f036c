#include "gpu/staging.h"

#include <cstring>

#include "base/status.h"
#include "gpu/polling.h"
#include "kernels/copy.h"
#include "kernels/search.h"

namespace banyan::gpu {
namespace {

// Below this size, sharing a kernel launch is cheaper than a separate copy.
constexpr size_t kMinCopiedAlone = 64 * kKiB;
// The chunks that fill the outbox may be waiting, at a relay, for one that is behind them here.
// After this long, further chunks go round it, into the pool.
constexpr absl::Duration kMaxFull = absl::Milliseconds(50);

// Each chunk of a batch has room for its dense form, and the next batch can start meanwhile.
constexpr size_t kEncodingPinnedBytes = Lane::kBatchBytes * 3 / 2;
// The scratch memory holds the lists of the largest chunk, or those of a whole batch at top 10%.
constexpr size_t kEncodingScratchBytes = 40 * kMiB;

// An encoding's pinned memory starts with its result. The histogram and then the message follow.
constexpr size_t kResultBytes = kernels::RoundUpTo32(sizeof(kernels::EncodeResult));

}  // namespace

absl::StatusOr<std::unique_ptr<Staging>> Staging::Create(Device& device, memory::BufferPool& pool,
                                                         std::optional<uint32_t> spare_pages) {
  BANYAN_ASSIGN_OR_RETURN(PinnedRing outbox, PinnedRing::Create(device));
  BANYAN_ASSIGN_OR_RETURN(PinnedRing inbox, PinnedRing::Create(device));
  std::unique_ptr<Staging> staging(new Staging(pool, std::move(outbox), std::move(inbox)));
  BANYAN_ASSIGN_OR_RETURN(
      staging->up_, spare_pages ? Lane::Create(device, {kEncodingPinnedBytes, kEncodingScratchBytes,
                                                        *spare_pages})
                                : Lane::Create(device));
  BANYAN_ASSIGN_OR_RETURN(staging->down_, Lane::Create(device));
  return staging;
}

bool Staging::Upload(net::Frame& frame, const std::optional<Encoding>& encoding, absl::Time now) {
  if (up_->backed_up()) return false;
  if (!encoding && frame.payload.size() >= kMinCopiedAlone) return UploadLarge(frame, now);
  const kernels::ElementType type = frame.header.element_type;
  const auto count = static_cast<uint32_t>(frame.payload.size() / kernels::ElementSize(type));
  Encode(std::move(frame), encoding.value_or(Encoding{{.count = count, .type = type}}));
  return true;
}

bool Staging::UploadLarge(net::Frame& frame, absl::Time now) {
  const size_t bytes = frame.payload.size();
  memory::Payload slot = outbox_.Take(bytes);
  if (!slot.empty()) {
    outbox_full_since_.reset();
  } else if (now - outbox_full_since_.emplace(outbox_full_since_.value_or(now)) < kMaxFull) {
    refused_ = true;
    return false;
  }
  memory::Payload source = std::exchange(frame.payload, slot);
  up_->Enqueue({.bytes = bytes,
                .pinned_bytes = slot.empty() ? bytes : 0,
                .start =
                    [this, source = std::move(source), to = slot.data()](const Lane::Room& room) {
                      up_->Copy(source.data(), to != nullptr ? to : room.pinned.data(),
                                source.size());
                    },
                .finish =
                    [this, frame = std::move(frame)](const Lane::Room& room) mutable {
                      if (frame.payload.empty()) frame.payload = pool_.Copy(room.pinned.view());
                      uploaded_.Push(std::move(frame));
                      return absl::OkStatus();
                    }});
  return true;
}

void Staging::Encode(net::Frame frame, const Encoding& encoding) {
  const size_t message_at =
      kResultBytes + (encoding.curve != nullptr ? kernels::kBins * sizeof(uint16_t) : 0);
  const auto histogram = [](const Lane::Room& room) {
    return reinterpret_cast<uint16_t*>(room.pinned.data() + kResultBytes);
  };
  memory::Payload source = std::move(frame.payload);
  const size_t bytes = source.size();
  up_->Enqueue({.bytes = bytes,
                .pinned_bytes = message_at + encoding.task.out_bytes(),
                .scratch_bytes = encoding.task.scratch_bytes(),
                .start =
                    [=, this, source = std::move(source)](const Lane::Room& room) {
                      kernels::EncodeTask task = encoding.task;
                      task.values = source.data();
                      task.scratch = room.scratch;
                      task.first_spare = room.first_spare;
                      task.out = room.pinned.data() + message_at;
                      task.result = reinterpret_cast<kernels::EncodeResult*>(room.pinned.data());
                      if (encoding.curve != nullptr) task.histogram = histogram(room);
                      up_->Add(task);
                    },
                .finish =
                    [=, this, frame = std::move(frame)](const Lane::Room& room) mutable {
                      kernels::EncodeResult result;
                      std::memcpy(&result, room.pinned.data(), sizeof result);
                      if (result.sampled)
                        encoding.curve->Add(std::span<const uint16_t, kernels::kBins>(
                                                histogram(room), kernels::kBins),
                                            encoding.task.count);
                      if (result.cleared && encoding.policy != nullptr)
                        encoding.policy->OnCleared(encoding.task.count);
                      frame.header.codec = result.codec;
                      frame.payload = pool_.Copy(
                          room.pinned.view().substr(message_at + result.offset, result.bytes));
                      uploaded_.Push(std::move(frame));
                      return absl::OkStatus();
                    },
                .spare_pages = encoding.task.spare_pages()});
}

memory::Payload Staging::PlaceFor(const kernels::DecodeTask& task, size_t bytes) {
  const size_t offset = kernels::MessageOffset(task.codec, task.count);
  const memory::Payload room = inbox_.Take(offset + bytes);
  return room.empty() ? room : room.Slice(offset, bytes);
}

void Staging::Download(memory::Payload message, kernels::DecodeTask task, memory::Payload target) {
  const size_t bytes = message.size();
  const bool dense = task.codec == kernels::Codec::kDense;
  // The message has just come, so the processor finds a NaN sooner than a second pass on the GPU
  // would.
  if (dense && task.estimate != nullptr &&
      !(kernels::LargestMagnitude(task.type, message.data(), task.count) <= kernels::kMaxLossy))
    task.estimate = nullptr;
  if (task.estimate == nullptr && target.empty()) return;
  const bool plain = dense && task.estimate == nullptr;
  const size_t offset = kernels::MessageOffset(task.codec, task.count);
  const bool pinned =
      inbox_.Holds(message) && reinterpret_cast<uintptr_t>(message.data()) % 32 == offset;
  task.message_bytes = bytes;
  task.target = target.data();
  down_->Enqueue({.bytes = task.count * kernels::ElementSize(task.type),
                  .pinned_bytes = pinned ? 0 : offset + bytes,
                  .start = [=, this, message = std::move(message),
                            target = std::move(target)](const Lane::Room& room) mutable {
                    if (!pinned) {
                      kernels::CopyChunk(message.data(), room.pinned.data() + offset, bytes,
                                         kernels::Reuse::kLate);
                      message = room.pinned.Slice(offset, bytes);
                    }
                    if (plain && bytes >= kMinCopiedAlone)
                      return down_->Copy(message.data(), target.data(), bytes);
                    task.message = message.data();
                    down_->Add(task);
                  }});
}

void Staging::CopyOnGpu(const std::byte* from, memory::Payload target) {
  const size_t bytes = target.size();
  down_->Enqueue({.bytes = bytes,
                  .start = [this, from, target = std::move(target)](const Lane::Room& /*room*/) {
                    down_->Copy(from, target.data(), target.size());
                  }});
}

absl::Status Staging::Finish(absl::Time now) {
  BANYAN_RETURN_IF_ERROR(up_->Finish(now));
  return down_->Finish(now);
}

absl::StatusOr<absl::Time> Staging::Start(absl::Time now) {
  BANYAN_ASSIGN_OR_RETURN(const absl::Time up, up_->Start(now));
  BANYAN_ASSIGN_OR_RETURN(const absl::Time down, down_->Start(now));
  // Nothing tells when the network lets go of a slot.
  const absl::Time retry = std::exchange(refused_, false)
                               ? NextPoll(outbox_full_since_.value_or(now), now)
                               : absl::InfiniteFuture();
  return std::min({up, down, retry});
}

}  // namespace banyan::gpu
