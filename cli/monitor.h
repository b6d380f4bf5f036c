// A Monitor runs the servers that --http and --health start beside a daemon. Their threads see the
// daemon only by asking its event loop, so a daemon that hangs shows as one.
#pragma once

#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "net/io/event_loop.h"
#include "net/wire/cluster_key.h"

namespace banyan::net {
class HealthServer;
class HttpServer;
class Member;
}  // namespace banyan::net

namespace banyan::scheduler {
class Scheduler;
}  // namespace banyan::scheduler

namespace banyan::cli {

struct MonitorFlags {
  std::string http;
  std::string health;
};

class Monitor {
 public:
  enum class Daemon { kScheduler, kMember };
  struct Subject;

  // While a Watch lives, the monitor asks its loop. Before and after, the daemon counts as alive
  // and not ready.
  class [[nodiscard]] Watch {
   public:
    Watch(Monitor& monitor, net::EventLoop& loop, scheduler::Scheduler& scheduler);
    Watch(Monitor& monitor, net::EventLoop& loop, net::Member& member);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Subject& subject_;
  };

  // `insecure` lets HTTP go beyond loopback without a token.
  static absl::StatusOr<std::unique_ptr<Monitor>> Start(const MonitorFlags& flags, Daemon daemon,
                                                        const net::ClusterKey& key, bool insecure);
  ~Monitor();

 private:
  Monitor();

  const std::shared_ptr<Subject> subject_;
  std::unique_ptr<net::HttpServer> http_;
  std::unique_ptr<net::HealthServer> health_;
  std::jthread checker_;
};

absl::Status RunViewerKey();

}  // namespace banyan::cli
