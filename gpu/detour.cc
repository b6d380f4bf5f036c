#include "gpu/detour.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/units.h"
#include "gpu/driver.h"

namespace banyan::gpu {
namespace {

// Pinned memory is kept for reuse by its size, so there are few sizes.
size_t RoundedForReuse(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 4 * kKiB);
  return (bytes + step - 1) / step * step;
}

}  // namespace

absl::StatusOr<Detour::Streams> Detour::Streams::Create(Device& device) {
  Streams streams;
  BANYAN_ASSIGN_OR_RETURN(streams.out, Stream::Create(device));
  BANYAN_ASSIGN_OR_RETURN(streams.back, Stream::Create(device));
  return streams;
}

absl::StatusOr<std::shared_ptr<Detour>> Detour::Begin(const Streams& streams, const Route& route) {
  Device& device = streams.out->device();
  BANYAN_ASSIGN_OR_RETURN(const std::unique_ptr<Event> given, device.Record(route.stream));
  const size_t word_offset = RoundedForReuse(route.host_bytes);
  BANYAN_ASSIGN_OR_RETURN(Memory memory, device.AllocatePinned(word_offset + 2 * sizeof(uint32_t)));
  std::shared_ptr<Detour> detour(new Detour(device, std::move(memory), word_offset, route));
  BANYAN_RETURN_IF_ERROR(device.Call("order two streams", [&] {
    return driver().cuStreamWaitEvent(streams.out->handle(), given->handle(), 0);
  }));
  BANYAN_RETURN_IF_ERROR(detour->Queue(streams, route));
  return detour;
}

Detour::Detour(Device& device, Memory memory, size_t word_offset, const Route& route)
    : device_(device),
      memory_(std::move(memory)),
      word_(reinterpret_cast<uint32_t*>(memory_.get() + word_offset)),
      released_(word_ + 1),
      result_(memory_.get() + route.output_offset, route.output.size()) {
  *word_ = kBegun;
  *released_ = 0;
}

absl::Status Detour::Queue(const Streams& streams, const Route& route) {
  const auto write = [&](const Stream& stream, uint32_t value) {
    return device_.Call("signal the host", [&] {
      return driver().cuStreamWriteValue32_v2(stream.handle(), word_, value, 0);
    });
  };
  const Stream& out = *streams.out;
  const Stream& back = *streams.back;
  if (route.follows) BANYAN_RETURN_IF_ERROR(out.WaitFor(back));
  if (!route.input.empty()) {
    BANYAN_RETURN_IF_ERROR(
        out.Copy(route.input.data(), host() + route.input_offset, route.input.size()));
  }
  BANYAN_RETURN_IF_ERROR(write(out, kArrived));
  // CUDA cannot see that the word depends on the first copy, and might otherwise schedule the wait
  // ahead of it.
  BANYAN_RETURN_IF_ERROR(back.WaitFor(out));
  BANYAN_RETURN_IF_ERROR(device_.Call("wait for the host", [&] {
    return driver().cuStreamWaitValue32_v2(back.handle(), released_, 1, kWaitUntilEqual);
  }));
  if (!result_.empty())
    BANYAN_RETURN_IF_ERROR(back.Copy(result_.data(), route.output.data(), result_.size()));
  BANYAN_RETURN_IF_ERROR(write(back, kReturned));
  BANYAN_ASSIGN_OR_RETURN(back_, back.Record());
  return absl::OkStatus();
}

uint32_t Detour::Word() const { return std::atomic_ref(*word_).load(); }

void Detour::Return(bool has_result) {
  if (!has_result) std::ranges::fill(result_, std::byte{0xff});
  std::atomic_ref(*released_).store(1);
}

void Detour::Abandon() {
  if (std::atomic_ref(*released_).load() == 0) Return(false);
  static std::mutex mutex;
  static auto* const kept = new std::vector<Memory>;
  const std::lock_guard lock(mutex);
  kept->push_back(memory_);
}

absl::Status Detour::Precede(void* stream) const {
  return device_.Call("order two streams",
                      [&] { return driver().cuStreamWaitEvent(stream, back_->handle(), 0); });
}

}  // namespace banyan::gpu
