#include "scheduler/control_server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <mutex>
#include <random>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "net/control/messages.h"
#include "net/control/write_queue.h"
#include "net/monitor/cannot_listen.h"
#include "proto/service.grpc.pb.h"

namespace banyan {
namespace {

std::shared_ptr<grpc::ServerCredentials> Credentials(const TlsFiles* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

// One session. gRPC holds it until OnDone, and the event loop for as long as it has work for it.
class ServerSession final
    : public grpc::ServerBidiReactor<proto::ClientMessage, proto::SchedulerMessage> {
 public:
  using Events = std::function<void(std::shared_ptr<ServerSession>, bool open)>;

  // `events` hears of each message, and once of the end.
  static std::shared_ptr<ServerSession> Make(grpc::CallbackServerContext& context, Events events) {
    auto session = std::make_shared<ServerSession>(context, std::move(events));
    session->self_ = session;
    return session;
  }

  ServerSession(grpc::CallbackServerContext& context, Events events)
      : context_(context), events_(std::move(events)) {}

  const proto::ClientMessage& incoming() const { return incoming_; }

  // The next message is read only after the last has been handled, which bounds the loop's queue.
  void Read() {
    const std::lock_guard lock(mutex_);
    if (!closing_) StartRead(&incoming_);
  }

  void Send(proto::SchedulerMessage message) {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    if (writes_.full()) return context_.TryCancel();
    if (const proto::SchedulerMessage* next = writes_.Push(std::move(message))) StartWrite(next);
  }

  void Close() {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(closing_, true) && writes_.idle()) Finish(grpc::Status::OK);
  }

 private:
  void OnReadDone(bool ok) override {
    if (ok) events_(self_, true);
    if (!ok) Close();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    if (const proto::SchedulerMessage* next = writes_.Written(ok)) {
      StartWrite(next);
    } else if (closing_) {
      Finish(grpc::Status::OK);
    }
  }

  void OnCancel() override { Close(); }

  void OnDone() override { events_(std::exchange(self_, nullptr), false); }

  grpc::CallbackServerContext& context_;
  const Events events_;
  std::shared_ptr<ServerSession> self_;
  proto::ClientMessage incoming_;
  // gRPC may run a reaction on the thread that starts an operation or cancels the call.
  std::recursive_mutex mutex_;
  WriteQueue<proto::SchedulerMessage> writes_;
  bool closing_ = false;
};

}  // namespace

class ControlServer::Service final : public proto::Control::CallbackService {
 public:
  explicit Service(EventLoop& loop)
      : loop_(loop), next_id_(uint64_t{std::random_device()()} << 32) {}

  grpc::ServerBidiReactor<proto::ClientMessage, proto::SchedulerMessage>* Session(
      grpc::CallbackServerContext* context) override {
    const MemberId id{++next_id_};
    const std::shared_ptr<ServerSession> session =
        ServerSession::Make(*context, [this, id](std::shared_ptr<ServerSession> from, bool open) {
          loop_.Post([this, id, from = std::move(from), open] { Deliver(id, *from, open); });
        });
    loop_.Post([this, id, session] {
      sessions[id] = session;
      scheduler->OnOpened(id, MonotonicNow());
      session->Read();
    });
    return session.get();
  }

  Scheduler* scheduler = nullptr;
  std::unique_ptr<grpc::Server> server;
  absl::flat_hash_map<MemberId, std::shared_ptr<ServerSession>> sessions;  // The loop's alone.

 private:
  void Deliver(MemberId id, ServerSession& session, bool open) {
    if (open) {
      scheduler->OnMessage(id, session.incoming(), MonotonicNow());
      session.Read();
    } else {
      sessions.erase(id);
      scheduler->OnClosed(id);
    }
  }

  EventLoop& loop_;
  std::atomic<uint64_t> next_id_;
};

ControlServer::ControlServer(EventLoop& loop) : service_(std::make_unique<Service>(loop)) {}

ControlServer::~ControlServer() {
  if (service_->server) service_->server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<uint16_t> ControlServer::Listen(const HostPort& bind, Scheduler& scheduler,
                                               const TlsFiles* tls) {
  service_->scheduler = &scheduler;
  const std::string address = JoinHostPort(bind.host, bind.port);
  int port = 0;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, Credentials(tls), &port);
  // Otherwise a second scheduler on the same port would silently take half of the clients.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10'000);
  builder.SetMaxReceiveMessageSize(kMaxControlMessageBytes);
  builder.RegisterService(service_.get());
  service_->server = builder.BuildAndStart();
  if (!service_->server || port == 0) return CannotListen(bind);
  return static_cast<uint16_t>(port);
}

void ControlServer::Send(MemberId peer, proto::SchedulerMessage message) {
  const auto session = service_->sessions.find(peer);
  if (session != service_->sessions.end()) session->second->Send(std::move(message));
}

void ControlServer::Close(MemberId peer) {
  const auto session = service_->sessions.find(peer);
  if (session != service_->sessions.end()) session->second->Close();
}

}  // namespace banyan
