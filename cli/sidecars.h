// Further members in a server's process, each on a thread of its own. For one thread.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "net/member/member_runtime.h"

namespace banyan::cli {

class Sidecars {
 public:
  // A member calls `engage` once others depend on it.
  using MakeMember = std::function<std::unique_ptr<net::Member>(net::MemberRuntime&,
                                                                std::function<void()> engage)>;

  explicit Sidecars(net::MemberOptions options) : options_(std::move(options)) {}

  // Does nothing where one of that name runs. One that has ended is started anew only with `again`.
  void Start(const std::string& name, bool again, MakeMember make);
  // Waits for the end of those that are engaged. The destructor stops them all.
  void Linger(const std::stop_token& stop) const;

 private:
  struct Sidecar {
    std::atomic<bool> engaged = false;
    std::atomic<bool> ended = false;
    std::jthread thread;
  };

  const net::MemberOptions options_;
  std::map<std::string, std::unique_ptr<Sidecar>> sidecars_;
};

}  // namespace banyan::cli
