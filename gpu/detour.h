// A Detour takes a buffer on a GPU to pinned host memory, and brings a result back from there, with
// no wait on the caller's thread.
//
// All the GPU's work is queued at the start: the copy out, a wait for a word in host memory, and
// the copy back. The thread that works on the host's copy then only reads and writes such words. If
// it called the driver, it could be held up by a thread that waits for the GPU, which waits for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "gpu/stream.h"

namespace banyan::gpu {

class Detour {
 public:
  // The two copies have a stream each, so that one detour's wait does not keep the next from
  // starting.
  struct Streams {
    static absl::StatusOr<Streams> Create(Device& device);

    std::shared_ptr<Stream> out;
    std::shared_ptr<Stream> back;
  };
  struct Route {
    size_t host_bytes = 0;
    // The input goes to the host's copy at its offset, and the output comes from there.
    std::span<const std::byte> input;
    size_t input_offset = 0;
    std::span<std::byte> output;
    size_t output_offset = 0;
    void* stream = nullptr;  // The copy out waits for this stream's work so far.
    bool follows = false;    // If set, the copy out also waits for the earlier detours.
  };

  // The detour must outlive its GPU work, and be destroyed by a thread that may call the driver.
  static absl::StatusOr<std::shared_ptr<Detour>> Begin(const Streams& streams, const Route& route);

  std::byte* host() const { return memory_.get(); }
  bool arrived() const { return Word() != kBegun; }
  // Starts the copy back, once the input has arrived. Without a result, all bits of the output are
  // set, which makes NaNs of floats: work queued meanwhile must not find values that look right.
  void Return(bool has_result);
  bool returned() const { return Word() == kReturned; }

  // Gives up on a GPU that does not get to its work. If the work runs later, it is not held up, and
  // still writes the output. So the host's copy is never freed.
  void Abandon();

  // Makes the later work of `stream` wait until the output is on the GPU.
  absl::Status Precede(void* stream) const;

 private:
  static constexpr uint32_t kBegun = 0;
  static constexpr uint32_t kArrived = 1;
  static constexpr uint32_t kReturned = 2;

  Detour(Device& device, Memory memory, size_t word_offset, const Route& route);

  absl::Status Queue(const Streams& streams, const Route& route);
  uint32_t Word() const;

  Device& device_;
  const Memory memory_;
  uint32_t* const word_;      // The GPU writes its progress here.
  uint32_t* const released_;  // The GPU waits for a 1 here before it copies back.
  const std::span<std::byte> result_;
  std::unique_ptr<Event> back_;
};

}  // namespace banyan::gpu
