// Queues frames for vectored writes. A large payload is written from where it lies; headers and
// small frames are gathered, so that thousands of tiny tensors travel in a few system calls.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>

#include "memory/buffer_pool.h"
#include "memory/ring_queue.h"
#include "net/wire/frame.h"

namespace banyan::net {

class FrameWriter {
 public:
  explicit FrameWriter(memory::BufferPool& pool) : pool_(pool) {}

  void Append(Frame frame);

  bool empty() const { return pieces_.empty(); }
  size_t bytes() const { return bytes_; }

  // Describes the front of the queue, and returns how many vectors it filled.
  size_t Peek(std::span<iovec> vectors) const;
  void Consume(size_t bytes);
  void Clear();

 private:
  void Gather(std::string_view bytes);

  memory::BufferPool& pool_;
  memory::RingQueue<memory::Payload> pieces_;
  size_t bytes_ = 0;
  memory::Payload page_;  // What is left of the buffer that small pieces are gathered in.
};

}  // namespace banyan::net
