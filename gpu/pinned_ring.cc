#include "gpu/pinned_ring.h"

#include <deque>

#include "base/status.h"

namespace banyan::gpu {

class PinnedRing::Whole final : public memory::Storage {
 public:
  // Positions count on past the ring's end.
  struct Lease {
    uint64_t begin;
    bool returned = false;
  };

  Whole(Memory pinned, size_t size) : memory(std::move(pinned)), bytes(size) {}

  memory::Extent extent() override {
    return {memory.get(), bytes, memory::Extent::Owner::kMember, nullptr, this};
  }

  const Memory memory;
  const size_t bytes;
  std::deque<Lease> leases;
  uint64_t end = 0;

 private:
  void OnUnused() override { delete this; }
  bool disposable() const override { return false; }
};

class PinnedRing::Slot final : public memory::Storage {
 public:
  Slot(memory::Payload ring, Whole& whole)
      : ring_(std::move(ring)), whole_(whole), lease_(whole.leases.back()) {}

 private:
  void OnUnused() override {
    lease_.returned = true;
    while (!whole_.leases.empty() && whole_.leases.front().returned) whole_.leases.pop_front();
    delete this;
  }
  bool disposable() const override { return true; }
  memory::Extent extent() override { return whole_.extent(); }

  const memory::Payload ring_;
  Whole& whole_;
  Whole::Lease& lease_;
};

absl::StatusOr<PinnedRing> PinnedRing::Create(Device& device, size_t bytes) {
  BANYAN_ASSIGN_OR_RETURN(Memory memory, device.AllocatePinned(bytes));
  std::byte* start = memory.get();
  return PinnedRing({new Whole(std::move(memory), bytes), start, bytes});
}

memory::Payload PinnedRing::Take(size_t size) {
  auto& whole = static_cast<Whole&>(*whole_.extent().keeper);
  // Starting over keeps a light load in the same few cache lines.
  if (whole.leases.empty()) whole.end = 0;
  const size_t rounded = (size + 255) / 256 * 256;
  uint64_t begin = whole.end;
  if (begin % whole.bytes + rounded > whole.bytes) begin += whole.bytes - begin % whole.bytes;
  const uint64_t oldest = whole.leases.empty() ? begin : whole.leases.front().begin;
  if (begin + rounded - oldest > whole.bytes) return {};
  whole.leases.push_back({begin});
  whole.end = begin + rounded;
  return {new Slot(whole_, whole), whole_.data() + begin % whole.bytes, size};
}

bool PinnedRing::Holds(const memory::Payload& payload) const {
  return payload.extent().data == whole_.data();
}

}  // namespace banyan::gpu
