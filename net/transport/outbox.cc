#include "net/transport/outbox.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/copy.h"

namespace banyan {
namespace {

// Smaller chunks would use up the slots, and cost little to copy twice.
constexpr size_t kLeastLent = 16 * kKiB;

constexpr uint64_t Bit(size_t slot) { return uint64_t{1} << slot; }

}  // namespace

std::optional<size_t> Outbox::Lend(const Payload& payload, Loans& loans) {
  if (payload.size() < kLeastLent || payload.size() > Loans::kSlotBytes) return std::nullopt;
  const auto copy = std::ranges::find_if(copies_, [&](const Copy& each) {
    return each.source.data() == payload.data() && each.source.size() == payload.size() &&
           (loans.slots & Bit(each.slot)) == 0;
  });
  const std::optional<size_t> slot = copy != copies_.end() ? copy->slot : CopyIn(payload);
  if (!slot) return std::nullopt;
  if (std::ranges::count(borrowers_, &loans) == 0) borrowers_.push_back(&loans);
  loans.sizes[*slot] = static_cast<uint32_t>(payload.size());
  loans.slots |= Bit(*slot);
  return slot;
}

std::optional<size_t> Outbox::CopyIn(const Payload& payload) {
  if (memory_ == nullptr) memory_ = SharedMemory::Create("banyan-outbox", Loans::kOutboxBytes);
  uint64_t taken = lost_;
  for (const Loans* loans : borrowers_) taken |= loans->slots;
  for (const Copy& copy : copies_) taken |= Bit(copy.slot);
  // The lowest, so that few pages are ever touched.
  const size_t slot = std::countr_one(taken);
  if (memory_ == nullptr || slot == Loans::kSlots) return std::nullopt;
  CopyChunk(payload.data(), memory_->data() + slot * Loans::kSlotBytes, payload.size(),
            Reuse::kSoon);
  copies_.push_back({payload, slot});
  return slot;
}

void Outbox::Forget(const Loans& loans) {
  if (std::erase(borrowers_, &loans) > 0) lost_ |= loans.slots;
}

Payload Inbox::Borrow(size_t slot) {
  if (slot >= Loans::kSlots || slots_[slot].inbox != nullptr || (loans_->slots & Bit(slot)) == 0)
    return {};
  slots_[slot].inbox = shared_from_this();
  return {&slots_[slot], outbox_->data() + slot * Loans::kSlotBytes,
          std::min<size_t>(loans_->sizes[slot], Loans::kSlotBytes)};
}

void Inbox::Slot::OnUnused() {
  const std::shared_ptr<Inbox> owner = std::exchange(inbox, nullptr);
  owner->loans_->slots &= ~Bit(this - owner->slots_.data());
}

}  // namespace banyan
