// A FrameWriter queues frames for vectored writes. A large payload is written in place; headers and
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

  // With a `seal`, the payload is lent, and the seal follows it.
  void Append(Frame frame, memory::Payload seal = {});

  bool empty() const { return pieces_.empty(); }
  size_t bytes() const { return bytes_; }

  // Describes the front of the queue in `vectors`: bytes to copy, and then those of one lent frame.
  struct Front {
    std::span<iovec> copied;
    std::span<iovec> lent;
  };
  Front Peek(std::span<iovec> vectors) const;
  void Consume(size_t bytes);
  void Clear();

 private:
  struct Piece {
    memory::Payload bytes;
    bool lent = false;
  };

  void Gather(std::string_view bytes);

  memory::BufferPool& pool_;
  memory::RingQueue<Piece> pieces_;
  size_t bytes_ = 0;
  memory::Payload page_;  // This is the rest of the buffer that small pieces are gathered in.
};

}  // namespace banyan::net
