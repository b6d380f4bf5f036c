// A Handshake is the first four frames of a data connection, by which each side proves that it
// holds the token: the dialer's nonce, the acceptor's nonce, the dialer's proof, the acceptor's
// proof. A proof covers both nonces, so a recorded one opens nothing.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "memory/buffer_pool.h"
#include "net/wire/cluster_key.h"
#include "net/wire/frame.h"

namespace banyan::net {

class Handshake {
 public:
  enum class Side { kDialer, kAcceptor };

  Handshake(Side side, const ClusterKey& key, memory::BufferPool& pool)
      : side_(side), key_(key), pool_(pool), own_nonce_(ClusterKey::Nonce()) {}

  // Refuses a header that cannot be the next of a handshake, before any memory is spent on it.
  absl::Status Expect(const FrameHeader& header) const;

  // The dialer sends this unasked.
  Frame Hello() const;

  // Takes a frame that has passed Expect, and returns the answer, if there is one.
  absl::StatusOr<std::optional<Frame>> Answer(const Frame& frame);

  bool done() const { return done_; }

 private:
  Frame Proof() const;

  Side side_;
  const ClusterKey& key_;
  memory::BufferPool& pool_;
  std::string own_nonce_;
  std::string nonces_;  // This has the dialer's and then the acceptor's, once both are known.
  bool done_ = false;
};

}  // namespace banyan::net
