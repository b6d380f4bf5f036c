#include "scheduler/control_server.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <mutex>
#include <random>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "net/control/messages.h"
#include "net/control/write_queue.h"
#include "net/monitor/cannot_listen.h"
#include "net/wire/frame.h"
#include "proto/service.grpc.pb.h"

namespace banyan::scheduler {
namespace {

std::shared_ptr<grpc::ServerCredentials> Credentials(const net::TlsFiles* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

std::string Metadata(const grpc::CallbackServerContext& context, const char* key) {
  const auto entry = context.client_metadata().find(key);
  if (entry == context.client_metadata().end()) return "";
  return {entry->second.data(), entry->second.size()};
}

// Ends its call at once, and reads nothing.
class Acknowledgement final : public grpc::ServerBidiReactor<proto::Empty, proto::Empty> {
 public:
  explicit Acknowledgement(const grpc::Status& status) { Finish(status); }

 private:
  void OnDone() override { delete this; }
};

// Answers gRPC's health check with SERVING. gRPC's own service would read what strangers send.
class HealthAnswer final : public grpc::ServerGenericBidiReactor {
 public:
  explicit HealthAnswer(std::string_view method) {
    if (method == "/grpc.health.v1.Health/Check") {
      StartWriteAndFinish(&serving_, {}, grpc::Status::OK);
    } else {
      Finish({grpc::StatusCode::UNIMPLEMENTED, ""});
    }
  }

 private:
  void OnDone() override { delete this; }

  const grpc::Slice bytes_{std::string("\x08\x01")};
  const grpc::ByteBuffer serving_{&bytes_, 1};
};

class HealthService final : public grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    return new HealthAnswer(context->method());
  }
};

// gRPC holds a ServerSession until OnDone, and the event loop for as long as it has work for it.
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
  net::WriteQueue<proto::SchedulerMessage> writes_;
  bool closing_ = false;
};

}  // namespace

class ControlServer::Service final : public proto::Control::CallbackService {
 public:
  explicit Service(net::EventLoop& loop)
      : loop_(loop), next_id_(uint64_t{std::random_device()()} << 32) {}

  grpc::ServerBidiReactor<proto::ClientMessage, proto::SchedulerMessage>* Session(
      grpc::CallbackServerContext* context) override {
    const MemberId id{++next_id_};
    const std::shared_ptr<ServerSession> session =
        ServerSession::Make(*context, [this, id](std::shared_ptr<ServerSession> from, bool open) {
          loop_.Post([this, id, from = std::move(from), open] { Deliver(id, *from, open); });
        });
    uint32_t version = 0;
    if (!absl::SimpleAtoi(Metadata(*context, net::kVersionKey), &version)) version = 1;
    if (const absl::Status status = net::CheckVersions(net::kProtocolVersion, version);
        !status.ok()) {
      proto::SchedulerMessage message;
      net::ToProto(status, *message.mutable_refusal());
      session->Send(std::move(message));
      session->Close();
      return session.get();
    }
    loop_.Post([this, id, session] {
      sessions[id] = session;
      scheduler->OnOpened(id, net::MonotonicNow());
    });
    return session.get();
  }

  grpc::ServerBidiReactor<proto::Empty, proto::Empty>* Prove(
      grpc::CallbackServerContext* context) override {
    proto::Hello hello;
    if (!hello.ParseFromString(Metadata(*context, net::kHelloKey)) ||
        proofs_queued_ >= kMaxStrangers)
      return new Acknowledgement(grpc::Status::CANCELLED);
    ++proofs_queued_;
    loop_.Post([this, hello = std::move(hello)] {
      --proofs_queued_;
      if (scheduler->OnHello(hello, net::MonotonicNow()))
        sessions.at(MemberId{hello.challenge().session()})->Read();
    });
    return new Acknowledgement(grpc::Status::OK);
  }

  Scheduler* scheduler = nullptr;
  const std::unique_ptr<grpc::CallbackGenericService> health = std::make_unique<HealthService>();
  std::unique_ptr<grpc::Server> server;
  // Only the event loop's thread may use `sessions`.
  absl::flat_hash_map<MemberId, std::shared_ptr<ServerSession>> sessions;

 private:
  void Deliver(MemberId id, ServerSession& session, bool open) {
    if (open) {
      scheduler->OnMessage(id, session.incoming(), net::MonotonicNow());
      session.Read();
    } else {
      sessions.erase(id);
      scheduler->OnClosed(id);
    }
  }

  net::EventLoop& loop_;
  std::atomic<uint64_t> next_id_;
  std::atomic<size_t> proofs_queued_ = 0;
};

ControlServer::ControlServer(net::EventLoop& loop) : service_(std::make_unique<Service>(loop)) {}

ControlServer::~ControlServer() {
  if (service_->server) service_->server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<uint16_t> ControlServer::Listen(const net::HostPort& bind, Scheduler& scheduler,
                                               const net::TlsFiles* tls) {
  service_->scheduler = &scheduler;
  const std::string address = net::JoinHostPort(bind.host, bind.port);
  int port = 0;
  grpc::EnableDefaultHealthCheckService(false);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, Credentials(tls), &port);
  // Otherwise a second scheduler on the same port would silently take half of the clients.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // A call may send this much while nothing reads it.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, static_cast<int>(4 * kKiB));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10'000);
  builder.SetMaxReceiveMessageSize(net::kMaxControlMessageBytes);
  builder.RegisterService(service_.get());
  builder.RegisterCallbackGenericService(service_->health.get());
  service_->server = builder.BuildAndStart();
  if (!service_->server || port == 0) return net::CannotListen(bind);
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

}  // namespace banyan::scheduler
