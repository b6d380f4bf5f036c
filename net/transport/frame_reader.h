// A FrameReader cuts a byte stream into frames. A large payload is read straight into the memory
// that the sink names; only headers and small frames pass through the reader's own buffer.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "net/wire/frame.h"

namespace banyan::net {

inline absl::Status SealBroken() {
  return absl::UnavailableError("the peer gave up the connection before a chunk was read");
}

class FrameReader {
 public:
  class Sink {
   public:
    // Sees each valid header first, perhaps more than once.
    virtual absl::Status Expect(const FrameHeader& header) = 0;
    virtual memory::Payload Place(const FrameHeader& header) = 0;
    virtual absl::Status Take(Frame frame) = 0;

   protected:
    ~Sink() = default;
  };

  // Returns where the stream's next bytes go, for one vectored read. The first may be empty.
  std::array<std::span<std::byte>, 2> Space();

  // Accounts for bytes read into Space, and hands on every frame that is whole.
  absl::Status Commit(size_t bytes, Sink& sink);

  // Returns how many more bytes of the frame that is being read must come.
  size_t lacking() const {
    return frame_ ? frame_->payload.size() - filled_ + frame_->header.sealed : 0;
  }
  bool in_payload() const { return frame_.has_value(); }

  // Lets go of a frame that has been read in part.
  void Abandon() { frame_.reset(); }

 private:
  // Returns false where more bytes are needed.
  absl::StatusOr<bool> StartFrame(Sink& sink);

  std::vector<std::byte> staging_;
  size_t begin_ = 0;  // The bytes from `begin_` to `end_` are read but not yet used.
  size_t end_ = 0;
  size_t prefix_bytes_ = 0;  // This is the size of the header and ranks being waited for.
  bool small_chunks_ = false;

  std::optional<Frame> frame_;
  size_t filled_ = 0;  // So much of `frame_`'s payload has come.
};

}  // namespace banyan::net
