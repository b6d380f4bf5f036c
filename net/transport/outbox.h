// An Outbox lends chunks to the processes of one node. The sender copies a chunk into a slot of its
// outbox once, however many peers get it, and they read it where it lies. Where no slot is free the
// chunk goes through the ring, so a peer that keeps chunks blocks nobody. Both classes are for the
// event loop's thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/units.h"
#include "memory/payload.h"
#include "net/transport/shared_memory.h"

namespace banyan::net {

// SharedSlots records in shared memory what one peer has been lent. All zeros means nothing.
struct SharedSlots {
  static constexpr size_t kSlots = 64;
  static constexpr size_t kSlotBytes = kMiB;
  static constexpr size_t kOutboxBytes = kSlots * kSlotBytes;

  std::atomic<uint64_t> slots;  // The lender sets a bit, and the borrower clears it.
  std::array<std::atomic<uint32_t>, kSlots> sizes;
};

class Outbox {
 public:
  // Returns the slot, or nothing where the payload should go through the ring.
  std::optional<size_t> Lend(const memory::Payload& payload, SharedSlots& shared);
  // Returns the descriptor for peers to map. A slot must have been lent.
  int descriptor() const { return memory_->descriptor(); }

  // Call this before `shared` is destroyed. The peer may still be reading, so the slots that it
  // holds are never used again.
  void Forget(const SharedSlots& shared);
  bool has_lost_slots() const { return lost_ != 0; }

  // The sources of this turn's copies may change from now on.
  void EndTurn() { copies_.clear(); }

 private:
  struct Copy {
    memory::Payload source;
    size_t slot;
  };

  std::optional<size_t> CopyIn(const memory::Payload& payload);

  std::shared_ptr<SharedMemory> memory_;
  std::vector<const SharedSlots*> borrowers_;
  std::vector<Copy> copies_;
  uint64_t lost_ = 0;
};

// An Inbox maps a peer's outbox. It lives as long as any payload that it has given out.
class Inbox : public std::enable_shared_from_this<Inbox> {
 public:
  // `shared` keeps its memory mapped.
  Inbox(std::shared_ptr<SharedMemory> outbox, std::shared_ptr<SharedSlots> shared)
      : outbox_(std::move(outbox)), shared_(std::move(shared)) {}

  // Returns an empty payload where the slot has not been lent, or has been borrowed already.
  memory::Payload Borrow(size_t slot);

 private:
  class Slot final : public memory::Storage {
   public:
    std::shared_ptr<Inbox> inbox;  // This is set while the slot is borrowed.

   private:
    void OnUnused() override;
    bool disposable() const override { return false; }
  };

  const std::shared_ptr<SharedMemory> outbox_;
  const std::shared_ptr<SharedSlots> shared_;
  std::array<Slot, SharedSlots::kSlots> slots_;
};

}  // namespace banyan::net
