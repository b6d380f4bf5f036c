// Sending without a copy. A TCP socket is given references to a payload's own pages, which the
// card, or a receiver on the same machine, reads later. So the sender keeps the payload until the
// receiver has said that it has read it.
//
// When a flow breaks, the payload must go back to its owner at once, though a frozen receiver may
// still read the pages when it wakes. So every lent payload is followed by a seal: one lent byte,
// which the sender clears before it gives any payload back unread. The receiver reads the seal
// after the payload, and takes the frame only if the seal is intact.
//
// Both classes are for one engine's thread.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <optional>
#include <span>

#include "memory/payload.h"
#include "memory/ring_queue.h"
#include "net/io/descriptor.h"

namespace banyan::net {

// LentPages holds the payloads that one flow has lent, and their seal.
class LentPages {
 public:
  LentPages() = default;
  LentPages(const LentPages&) = delete;
  LentPages& operator=(const LentPages&) = delete;
  ~LentPages() { Revoke(); }

  // Keeps the payload, and returns the seal to send after it. It returns nothing for a payload
  // that is better copied.
  memory::Payload Lend(const memory::Payload& payload);
  // The receiver has read so many more. Returns false where fewer have been lent.
  bool OnTaken(size_t count);
  // Whether any payload of this owner's is unread.
  bool Has(memory::Extent::Owner owner) const;
  void BreakSeal();
  // Breaks the seal, and returns the payloads that have not been read.
  memory::RingQueue<memory::Payload> Revoke();

 private:
  std::byte* seal_ = nullptr;
  memory::RingQueue<memory::Payload> unread_;
};

// A PagePipe passes references to pages into sockets. An engine's flows share one, since it is
// empty between calls.
class PagePipe {
 public:
  // Returns what sendmsg would, or nothing where the system forbids the calls, as some
  // containers do, or cannot lend that memory.
  std::optional<ssize_t> Send(int socket, std::span<const iovec> vectors);

 private:
  struct Ends {
    Descriptor out;
    Descriptor in;
    Descriptor discard;
  };

  void Open();

  std::optional<Ends> ends_;
  bool forbidden_ = false;
};

}  // namespace banyan::net
