// A FeedKeeper is a subscriber in a server's process, on a thread of its own, which holds the
// newest version of the job's feed while its publisher is away. One thread calls it.
#pragma once

#include <atomic>
#include <thread>

#include "net/member/member_options.h"

namespace banyan::cli {

class FeedKeeper {
 public:
  explicit FeedKeeper(const net::MemberOptions& options) : options_(options.WithOneEngine()) {}

  // Starts the subscriber, unless it is running. The destructor stops it.
  void Start();

 private:
  absl::Status Keep(const std::stop_token& stop) const;

  const net::MemberOptions options_;
  std::atomic<bool> running_ = false;
  std::jthread thread_;
};

}  // namespace banyan::cli
