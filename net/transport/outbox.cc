#include "net/transport/outbox.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/copy.h"

namespace banyan::net {
namespace {

// Smaller chunks would use up the slots, and cost little to copy twice.
constexpr size_t kMinLent = 16 * kKiB;

constexpr uint64_t Bit(size_t slot) { return uint64_t{1} << slot; }

}  // namespace

std::optional<size_t> Outbox::Lend(const memory::Payload& payload, SharedSlots& shared) {
  if (payload.size() < kMinLent || payload.size() > SharedSlots::kSlotBytes) return std::nullopt;
  const auto copy = std::ranges::find_if(copies_, [&](const Copy& each) {
    return each.source.data() == payload.data() && each.source.size() == payload.size() &&
           (shared.slots & Bit(each.slot)) == 0;
  });
  const std::optional<size_t> slot = copy != copies_.end() ? copy->slot : CopyIn(payload);
  if (!slot) return std::nullopt;
  if (std::ranges::count(borrowers_, &shared) == 0) borrowers_.push_back(&shared);
  shared.sizes[*slot] = static_cast<uint32_t>(payload.size());
  shared.slots |= Bit(*slot);
  return slot;
}

std::optional<size_t> Outbox::CopyIn(const memory::Payload& payload) {
  if (memory_ == nullptr)
    memory_ = SharedMemory::Create("banyan-outbox", SharedSlots::kOutboxBytes);
  uint64_t taken = lost_;
  for (const SharedSlots* shared : borrowers_) taken |= shared->slots;
  for (const Copy& copy : copies_) taken |= Bit(copy.slot);
  // The lowest free slot is taken, so that few pages are ever touched.
  const size_t slot = std::countr_one(taken);
  if (memory_ == nullptr || slot == SharedSlots::kSlots) return std::nullopt;
  kernels::CopyChunk(payload.data(), memory_->data() + slot * SharedSlots::kSlotBytes,
                     payload.size(), kernels::Reuse::kSoon);
  copies_.push_back({payload, slot});
  return slot;
}

void Outbox::Forget(const SharedSlots& shared) {
  if (std::erase(borrowers_, &shared) > 0) lost_ |= shared.slots;
}

memory::Payload Inbox::Borrow(size_t slot) {
  if (slot >= SharedSlots::kSlots || slots_[slot].inbox != nullptr ||
      (shared_->slots & Bit(slot)) == 0)
    return {};
  slots_[slot].inbox = shared_from_this();
  return {&slots_[slot], outbox_->data() + slot * SharedSlots::kSlotBytes,
          std::min<size_t>(shared_->sizes[slot], SharedSlots::kSlotBytes)};
}

void Inbox::Slot::OnUnused() {
  const std::shared_ptr<Inbox> owner = std::exchange(inbox, nullptr);
  owner->shared_->slots &= ~Bit(this - owner->slots_.data());
}

}  // namespace banyan::net
