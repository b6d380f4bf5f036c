// An RdmaEnd is one end of a queue pair, as its RdmaLine sees it. The two ends find each other by
// messages on that line, which is a TCP flow on which both have proved the token.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"
#include "net/transport/channel.h"

namespace banyan::net {

// Each end says each RailWord once, in this order, and may skip to the last.
enum class RailWord : uint16_t {
  kAddress,  // The end's queues exist. The body is a QueuesAddress.
  kReady,    // The end has connected its queues and posted receives. The body is an RdmaTerms.
  kHangUp,   // The body is the cause, where the end never became ready.
};

class RdmaEnd : public Channel {
 public:
  using Say = std::function<void(RailWord, std::string_view body)>;

  virtual void Hear(RailWord word, std::string_view body) = 0;
  // The line has ended, so the peer has, or cannot be reached.
  virtual void OnLineEnded(const absl::Status& cause) = 0;
};

}  // namespace banyan::net
