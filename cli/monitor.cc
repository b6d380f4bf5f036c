#include "cli/monitor.h"

#include <condition_variable>
#include <future>
#include <mutex>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "net/io/listen_options.h"
#include "net/member/member.h"
#include "net/monitor/health_server.h"
#include "net/monitor/http_server.h"
#include "net/monitor/metrics.h"
#include "scheduler/page/cluster_metrics.h"
#include "scheduler/page/page.h"
#include "scheduler/scheduler.h"

namespace banyan::cli {

// The page's loads are means over the seconds since an earlier request. Any thread may call For.
class Baselines {
 public:
  // Returns the totals of a recent request, or the overview's own if there is none.
  scheduler::Baseline For(const scheduler::Overview& overview) {
    const std::lock_guard lock(mutex_);
    const absl::Duration age = overview.at - latest_.at;
    if (age >= absl::Seconds(1)) earlier_ = std::exchange(latest_, {overview.at, overview.totals});
    if (age > absl::Seconds(10)) earlier_ = latest_;
    return earlier_;
  }

 private:
  std::mutex mutex_;
  scheduler::Baseline earlier_;
  scheduler::Baseline latest_;
};

// The servers' threads share the Subject. Its pointers are null while there is no Watch.
struct Monitor::Subject {
  template <typename T>
  using Reply = std::function<void(T)>;

  // Runs `question` on the loop. Its reply may come later.
  template <typename T>
  absl::StatusOr<T> Ask(std::function<void(const Subject&, Reply<T>)> question,
                        absl::Duration patience) {
    auto promise = std::make_shared<std::promise<T>>();
    std::future<T> answer = promise->get_future();
    {
      const std::lock_guard lock(mutex);
      if (loop == nullptr) return absl::UnavailableError("the daemon is starting or stopping");
      if (unanswered >= kMaxUnanswered) return absl::DeadlineExceededError("the daemon is stuck");
      ++unanswered;
      loop->Post([this, promise, question = std::move(question)] {
        --unanswered;
        question(*this, [promise](T value) { promise->set_value(std::move(value)); });
      });
    }
    if (answer.wait_for(absl::ToChronoMilliseconds(patience)) != std::future_status::ready)
      return absl::DeadlineExceededError("the daemon did not answer in time");
    return answer.get();
  }

  void Point(net::EventLoop* new_loop, scheduler::Scheduler* new_scheduler,
             net::Member* new_member) {
    const std::lock_guard lock(mutex);
    loop = new_loop;
    scheduler = new_scheduler;
    member = new_member;
    unanswered = 0;
  }

  static constexpr int kMaxUnanswered = 256;

  std::mutex mutex;
  net::EventLoop* loop = nullptr;
  scheduler::Scheduler* scheduler = nullptr;
  net::Member* member = nullptr;
  std::atomic<int> unanswered = 0;

  Baselines baselines;
};

namespace {

using Subject = Monitor::Subject;

constexpr absl::Duration kTimeToAnswer = absl::Seconds(5);
constexpr absl::Duration kCheckPeriod = absl::Milliseconds(250);
// Planning for thousands of hosts keeps a scheduler's loop for seconds.
constexpr absl::Duration kMaxSilence = absl::Seconds(60);
constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

absl::StatusOr<scheduler::Overview> Look(Subject& subject) {
  return subject.Ask<scheduler::Overview>(
      [](const Subject& own, Subject::Reply<scheduler::Overview> reply) {
        own.scheduler->WithOverview(net::MonotonicNow(), std::move(reply));
      },
      kTimeToAnswer);
}

absl::StatusOr<std::string> AnswerPage(Subject& subject, net::HttpServer::Query query) {
  scheduler::PageChoice choice{.job = query["job"], .paused = query.contains("paused")};
  if (!absl::SimpleAtoi(query["tree"], &choice.tree)) choice.tree = 0;
  BANYAN_ASSIGN_OR_RETURN(scheduler::Overview overview, Look(subject));
  scheduler::Baseline baseline = subject.baselines.For(overview);
  if (baseline.at == overview.at) {
    absl::SleepFor(absl::Milliseconds(500));
    BANYAN_ASSIGN_OR_RETURN(overview, Look(subject));
  }
  return scheduler::DrawPage(overview, baseline, choice);
}

absl::StatusOr<std::string> AnswerClusterMetrics(Subject& subject) {
  BANYAN_ASSIGN_OR_RETURN(const scheduler::Overview overview, Look(subject));
  return scheduler::ClusterMetrics(overview);
}

absl::StatusOr<std::string> AnswerOwnMetrics(Subject& subject) {
  using State = std::pair<proto::Report, bool>;
  const absl::StatusOr<State> state = subject.Ask<State>(
      [](const Subject& own, const Subject::Reply<State>& reply) {
        reply({own.member->Report(), !own.member->scheduler_error()});
      },
      kTimeToAnswer);
  if (absl::IsDeadlineExceeded(state.status())) return state.status();
  net::Metrics metrics;
  metrics.Add("daemon_connected", "1 while it has a session with the scheduler.", {},
              state.ok() && state->second ? 1 : 0);
  if (state.ok()) metrics.AddReport("daemon", {}, state->first);
  return metrics.Text();
}

std::vector<net::HttpServer::Route> RoutesOf(Monitor::Daemon daemon,
                                             const std::shared_ptr<Subject>& subject) {
  if (daemon == Monitor::Daemon::kMember)
    return {
        {"/metrics", kMetricsType, [subject](const auto&) { return AnswerOwnMetrics(*subject); }}};
  return {
      {"/metrics", kMetricsType, [subject](const auto&) { return AnswerClusterMetrics(*subject); }},
      {"/", "text/html; charset=utf-8",
       [subject](const net::HttpServer::Query& query) { return AnswerPage(*subject, query); }}};
}

void CheckHealth(const std::stop_token& stop, Subject& subject, net::HealthServer& health) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  absl::Time heard_at = net::MonotonicNow();
  bool ready = false;
  while (!stop.stop_requested()) {
    const absl::StatusOr<bool> answer = subject.Ask<bool>(
        [](const Subject& own, const Subject::Reply<bool>& reply) {
          reply(own.member == nullptr || !own.member->scheduler_error());
        },
        kCheckPeriod);
    if (!absl::IsDeadlineExceeded(answer.status())) {
      heard_at = net::MonotonicNow();
      ready = answer.value_or(false);
    }
    const bool alive = net::MonotonicNow() - heard_at < kMaxSilence;
    health.Set(alive, alive && ready);
    never.wait_for(lock, stop, absl::ToChronoMilliseconds(kCheckPeriod), [] { return false; });
  }
}

// An address with no host means loopback, as the scheduler's own does.
absl::StatusOr<net::HostPort> ChooseAddress(const std::string& text, bool may_expose) {
  BANYAN_ASSIGN_OR_RETURN(net::HostPort address, net::ParseHostPort(text));
  if (address.last_port != address.port || (address.port == 0 && !text.ends_with(":0")))
    return Invalid("expected HOST:PORT with one port, and not ", Quoted(text));
  const absl::StatusOr<std::vector<std::string>> ips =
      net::Resolve(address.host.empty() ? "127.0.0.1" : address.host);
  if (!ips.ok()) return Invalid(ips.status().message());
  address.host = ips->front();
  BANYAN_RETURN_IF_ERROR(net::ChooseListen({.listen = net::JoinHostPort(address.host, 0)},
                                           may_expose, {}, std::nullopt)
                             .status());
  // The wildcard of IPv6 takes both families, where the host has it.
  if (net::IsWildcard(address.host) &&
      !std::ranges::all_of(net::LocalInterfaces(), net::IsV4, &net::Interface::ip))
    address.host = "::";
  return address;
}

}  // namespace

Monitor::Monitor() : subject_(std::make_shared<Subject>()) {}
Monitor::~Monitor() = default;

absl::StatusOr<std::unique_ptr<Monitor>> Monitor::Start(const MonitorFlags& flags, Daemon daemon,
                                                        const net::ClusterKey& key, bool insecure) {
  std::unique_ptr<Monitor> monitor(new Monitor());
  const auto start_http = [&]() -> absl::Status {
    BANYAN_ASSIGN_OR_RETURN(const net::HostPort bind,
                            ChooseAddress(flags.http, key.strong() || insecure));
    BANYAN_ASSIGN_OR_RETURN(monitor->http_,
                            net::HttpServer::Start(bind, key, RoutesOf(daemon, monitor->subject_)));
    Log(absl::StrCat(daemon == Daemon::kScheduler ? "the page and /metrics are" : "/metrics is",
                     " at ", key.tls() ? "https://" : "http://",
                     net::JoinHostPort(bind.host, monitor->http_->port())));
    return absl::OkStatus();
  };
  const auto start_health = [&]() -> absl::Status {
    BANYAN_ASSIGN_OR_RETURN(const net::HostPort bind, ChooseAddress(flags.health, true));
    BANYAN_ASSIGN_OR_RETURN(monitor->health_, net::HealthServer::Start(bind));
    Log("health checks are at " + net::JoinHostPort(bind.host, monitor->health_->port()));
    monitor->checker_ =
        std::jthread(CheckHealth, std::ref(*monitor->subject_), std::ref(*monitor->health_));
    return absl::OkStatus();
  };
  if (!flags.http.empty()) BANYAN_RETURN_IF_ERROR(WithContext(start_http(), "--http"));
  if (!flags.health.empty()) BANYAN_RETURN_IF_ERROR(WithContext(start_health(), "--health"));
  return monitor;
}

Monitor::Watch::Watch(Monitor& monitor, net::EventLoop& loop, scheduler::Scheduler& scheduler)
    : subject_(*monitor.subject_) {
  subject_.Point(&loop, &scheduler, nullptr);
}

Monitor::Watch::Watch(Monitor& monitor, net::EventLoop& loop, net::Member& member)
    : subject_(*monitor.subject_) {
  subject_.Point(&loop, nullptr, &member);
}

Monitor::Watch::~Watch() { subject_.Point(nullptr, nullptr, nullptr); }

absl::Status RunViewerKey() {
  BANYAN_ASSIGN_OR_RETURN(
      const net::ClusterKey key,
      net::ClusterKey::Choose(worker::Settings().Text("token"), false, nullptr));
  PrintLine(net::ViewerKey(key));
  return absl::OkStatus();
}

}  // namespace banyan::cli
