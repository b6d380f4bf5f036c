// A gRPC stream takes one write at a time. A WriteQueue holds the rest, for both ends of a session.
// The owner guards it with a mutex.
#pragma once

#include <cstddef>
#include <deque>
#include <utility>

namespace banyan::net {

template <typename Message>
class WriteQueue {
 public:
  // Past this, the peer has stopped reading, and the session should be cancelled.
  bool full() const { return messages_.size() >= 4096; }
  bool idle() const { return messages_.empty(); }

  // Push and Written return the message to start writing now, or null. It stays until Written.
  const Message* Push(Message message) {
    messages_.push_back(std::move(message));
    return messages_.size() == 1 ? &messages_.front() : nullptr;
  }
  const Message* Written(bool ok) {
    ok ? messages_.pop_front() : messages_.clear();
    return messages_.empty() ? nullptr : &messages_.front();
  }

 private:
  std::deque<Message> messages_;
};

}  // namespace banyan::net
