#include "tests/worker/inner_cluster.h"

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>

#include "cli/background_thread.h"
#include "net/member/member_runtime.h"
#include "scheduler/scheduler.h"
#include "server/server.h"

// OpenSSL is prebuilt, so ThreadSanitizer sees the copies in its table of names but not the atomics
// that order them.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:ossl_ht_get\n";
}

namespace banyan {
namespace {

constexpr const char* kToken = "the token of a cluster within a test";

testing::InnerCluster::Hub* current_hub = nullptr;

}  // namespace

// What the scheduler has sent on one session.
struct SessionInbox {
  void Add(absl::StatusOr<proto::SchedulerMessage> message) {
    const std::lock_guard lock(mutex);
    listener ? listener(std::move(message)) : messages.push_back(std::move(message));
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<absl::StatusOr<proto::SchedulerMessage>> messages;
  net::ControlStream::Listener listener;
};

class testing::InnerCluster::Hub final : public scheduler::SchedulerOutlet {
 public:
  Hub() { current_hub = this; }
  ~Hub() {
    loop_.Post([this] { loop_.Stop(); });
  }

  MemberId Open(std::shared_ptr<SessionInbox> inbox) {
    const MemberId id{++sessions_};
    Post([this, id, inbox = std::move(inbox)](scheduler::Scheduler& scheduler) {
      inboxes_[id] = inbox;
      scheduler.OnOpened(id, net::MonotonicNow());
    });
    return id;
  }
  void Post(absl::AnyInvocable<void(scheduler::Scheduler&)> event) {
    loop_.Post([this, event = std::move(event)]() mutable { event(scheduler_); });
  }

 private:
  void Send(MemberId peer, proto::SchedulerMessage message) override {
    if (const auto found = inboxes_.find(peer); found != inboxes_.end())
      found->second->Add(std::move(message));
  }
  void Close(MemberId peer) override {
    if (const auto entry = inboxes_.extract(peer))
      entry.mapped()->Add(absl::UnavailableError("it closed the session"));
  }

  std::atomic<uint64_t> sessions_ = 0;
  std::map<MemberId, std::shared_ptr<SessionInbox>> inboxes_;
  net::EventLoop loop_;
  scheduler::Scheduler scheduler_{{}, net::ClusterKey(kToken), *this};
  std::jthread thread_{
      [this] { loop_.Run([this](absl::Time now) { return scheduler_.Poll(now); }); }};
};

namespace {

// It is kept in the place of the real stream's reactor, a type that only that stream may define.
struct InnerSession {
  const std::shared_ptr<SessionInbox> inbox = std::make_shared<SessionInbox>();
  const MemberId id = current_hub->Open(inbox);
};

InnerSession& SessionIn(const std::shared_ptr<void>& reactor) {
  return *static_cast<InnerSession*>(reactor.get());
}

}  // namespace

net::ControlStream::ControlStream(const std::string& /*ip*/, uint16_t /*port*/,
                                  const net::TlsFiles* /*tls*/)
    : reactor_(std::reinterpret_pointer_cast<Reactor>(std::make_shared<InnerSession>())) {}

net::ControlStream::~ControlStream() {
  current_hub->Post(
      [id = SessionIn(reactor_).id](scheduler::Scheduler& scheduler) { scheduler.OnClosed(id); });
  const std::lock_guard lock(SessionIn(reactor_).inbox->mutex);
  SessionIn(reactor_).inbox->listener = nullptr;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one needs its object.
void net::ControlStream::Prove(const proto::Hello& hello) {
  current_hub->Post(
      [hello](scheduler::Scheduler& scheduler) { scheduler.OnHello(hello, net::MonotonicNow()); });
}

void net::ControlStream::Send(proto::ClientMessage message) {
  current_hub->Post(
      [id = SessionIn(reactor_).id, message = std::move(message)](scheduler::Scheduler& scheduler) {
        scheduler.OnMessage(id, message, net::MonotonicNow());
      });
}

absl::StatusOr<proto::SchedulerMessage> net::ControlStream::Receive(absl::Duration timeout,
                                                                    const std::stop_token& stop) {
  SessionInbox& inbox = *SessionIn(reactor_).inbox;
  std::unique_lock lock(inbox.mutex);
  if (!inbox.changed.wait_for(lock, stop, absl::ToChronoNanoseconds(timeout),
                              [&] { return !inbox.messages.empty(); }))
    return absl::UnavailableError("it does not answer");
  absl::StatusOr<proto::SchedulerMessage> message = std::move(inbox.messages.front());
  inbox.messages.pop_front();
  return message;
}

void net::ControlStream::Listen(Listener listener) {
  SessionInbox& inbox = *SessionIn(reactor_).inbox;
  const std::lock_guard lock(inbox.mutex);
  inbox.listener = std::move(listener);
  for (auto& message : std::exchange(inbox.messages, {})) inbox.listener(std::move(message));
}

namespace testing {

InnerCluster::InnerCluster(uint32_t engines, bool standby) : hub_(std::make_unique<Hub>()) {
  setenv("BANYAN_TOKEN", kToken, 1);
  setenv("BANYAN_TRANSPORT", "tcp", 1);
  const auto serve = [engines](const std::stop_token& stop, bool stands_by) {
    net::MemberOptions options{.node = "ps",
                               .key = net::ClusterKey(kToken),
                               .timeout = absl::Seconds(60),
                               .engines = engines};
    options.rdma.use = net::RdmaOptions::Use::kNever;
    const auto runtime = net::MemberRuntime::Connect(options, stop);
    if (!runtime.ok()) return;
    cli::BackgroundThread disk((*runtime)->loop());
    server::Server server((*runtime)->context(),
                          {.job = "default",
                           .standby = stands_by,
                           .background = std::bind_front(&cli::BackgroundThread::Run, &disk)});
    (*runtime)->Run(server, stop).IgnoreError();
  };
  shard_ = std::jthread(serve, false);
  if (standby) standby_ = std::jthread(serve, true);
}

InnerCluster::~InnerCluster() = default;

Options InnerCluster::OptionsFor(int rank, int workers) {
  Options options;
  options.rank = rank;
  options.workers = workers;
  options.node = absl::StrCat("w", rank);
  options.timeout_seconds = 60;
  return options;
}

}  // namespace testing

}  // namespace banyan
