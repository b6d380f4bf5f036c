// One end of a queue pair, as the line beside it sees it. The two ends find each other by the words
// that the line carries, which is a TCP flow on which both have proved the token.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "net/transport/channel.h"

namespace banyan::net {

// Each end says each of these once, in this order, and may skip to the last.
enum class RailWord : uint16_t {
  kAddress,  // Its queues exist. The body is a QueuesAddress.
  kReady,    // It has aimed them, and has posted receives. The body is an RdmaTerms.
  kHangUp,   // The body is the cause, where it never became ready.
};

class RdmaEnd : public Channel {
 public:
  using Say = std::function<void(RailWord, std::string_view body)>;

  virtual void Hear(RailWord word, std::string_view body) = 0;
  // The line has ended, so the peer has, or cannot be reached.
  virtual void OnLineEnded(const absl::Status& cause) = 0;
};

}  // namespace banyan::net
