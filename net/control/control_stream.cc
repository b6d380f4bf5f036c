#include "net/control/control_stream.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "net/control/messages.h"
#include "net/control/quiet_grpc.h"
#include "net/control/write_queue.h"
#include "net/io/address.h"
#include "net/wire/frame.h"
#include "proto/service.grpc.pb.h"

namespace banyan::net {
namespace {

std::shared_ptr<grpc::ChannelCredentials> Credentials(const TlsFiles* tls) {
  if (tls == nullptr) return grpc::InsecureChannelCredentials();
  using grpc::experimental::IdentityKeyCertPair;
  grpc::experimental::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(
      std::make_shared<grpc::experimental::StaticDataCertificateProvider>(
          tls->authority, std::vector<IdentityKeyCertPair>{{tls->key, tls->certificate}}));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  options.set_min_tls_version(grpc_tls_version::TLS1_3);
  // The chain is still checked. This leaves out only the comparison of names.
  options.set_certificate_verifier(std::make_shared<grpc::experimental::NoOpCertificateVerifier>());
  options.set_check_call_host(false);
  return grpc::experimental::TlsCredentials(options);
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& ip, uint16_t port,
                                           const TlsFiles* tls) {
  QuietGrpc();
  grpc::ChannelArguments arguments;
  // A cluster's http_proxy is for the internet.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Otherwise a new attempt would inherit the last one's back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetMaxReceiveMessageSize(kMaxControlMessageBytes);
  return grpc::CreateCustomChannel(
      absl::StrCat(absl::StrContains(ip, ':') ? "ipv6:" : "ipv4:", JoinHostPort(ip, port)),
      Credentials(tls), arguments);
}

// gRPC puts the operating system's reason last, after several layers of its own.
std::string Reason(const grpc::Status& status) {
  if (status.ok()) return "it closed the session";
  const std::string& message = status.error_message();
  const size_t colon = message.rfind(": ");
  return colon == std::string::npos ? message : message.substr(colon + 2);
}

}  // namespace

// A Proof is a gRPC call that carries only metadata.
class ControlStream::Proof final : public grpc::ClientBidiReactor<proto::Empty, proto::Empty> {
 public:
  Proof(proto::Control::Stub& stub, const proto::Hello& hello) {
    context_.AddMetadata(kHelloKey, hello.SerializeAsString());
    stub.async()->Prove(&context_, this);
    StartCall();
  }
  ~Proof() override {
    context_.TryCancel();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return done_; });
  }

 private:
  void OnDone(const grpc::Status& /*status*/) override {
    const std::lock_guard lock(mutex_);
    done_ = true;
    changed_.notify_all();
  }

  grpc::ClientContext context_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool done_ = false;
};

class ControlStream::Reactor final
    : public grpc::ClientBidiReactor<proto::ClientMessage, proto::SchedulerMessage> {
 public:
  Reactor(const std::string& ip, uint16_t port, const TlsFiles* tls)
      : stub_(proto::Control::NewStub(OpenChannel(ip, port, tls))) {
    context_.AddMetadata(kVersionKey, absl::StrCat(kProtocolVersion));
    stub_->async()->Session(&context_, this);
    // Writes start from other threads, so the call must not end while one could.
    AddHold();
    StartRead(&incoming_);
    StartCall();
  }

  void Prove(const proto::Hello& hello) { proof_.emplace(*stub_, hello); }

  void Send(proto::ClientMessage message) {
    std::unique_lock lock(mutex_);
    if (!held_) return;
    if (writes_.full()) {
      lock.unlock();
      return context_.TryCancel();
    }
    if (const proto::ClientMessage* next = writes_.Push(std::move(message))) StartWrite(next);
  }

  absl::StatusOr<proto::SchedulerMessage> Receive(absl::Duration timeout,
                                                  const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(timeout),
                      [&] { return !inbox_.empty() || end_; });
    if (inbox_.empty()) return end_.value_or(absl::UnavailableError("it does not answer"));
    proto::SchedulerMessage message = std::move(inbox_.front());
    inbox_.pop_front();
    return message;
  }

  void Listen(Listener listener) {
    const std::lock_guard lock(mutex_);
    listener_ = std::move(listener);
    for (proto::SchedulerMessage& message : std::exchange(inbox_, {}))
      listener_(std::move(message));
    if (end_) listener_(*end_);
  }

  void Finish() {
    std::unique_lock lock(mutex_);
    listener_ = nullptr;
    finishing_ = true;
    if (held_ && writes_.idle()) StartWritesDone();
    const auto ended = [&] { return end_.has_value(); };
    if (heard_ && changed_.wait_for(lock, std::chrono::seconds(1), ended)) return;
    lock.unlock();
    context_.TryCancel();
    lock.lock();
    changed_.wait(lock, ended);
  }

 private:
  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    if (!ok) {
      held_ = false;
      lock.unlock();
      return RemoveHold();
    }
    heard_ = true;
    if (listener_) {
      listener_(std::move(incoming_));
    } else if (!finishing_) {
      inbox_.push_back(std::move(incoming_));
      changed_.notify_all();
    }
    lock.unlock();
    StartRead(&incoming_);
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    if (const proto::ClientMessage* next = writes_.Written(ok)) {
      StartWrite(next);
    } else if (ok && finishing_) {
      StartWritesDone();
    }
  }

  void OnDone(const grpc::Status& status) override {
    const std::lock_guard lock(mutex_);
    end_ = absl::UnavailableError(Reason(status));
    if (listener_) listener_(*end_);
    changed_.notify_all();
  }

  std::unique_ptr<proto::Control::Stub> stub_;
  grpc::ClientContext context_;
  std::optional<Proof> proof_;
  proto::SchedulerMessage incoming_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  WriteQueue<proto::ClientMessage> writes_;
  std::deque<proto::SchedulerMessage> inbox_;
  Listener listener_;
  bool held_ = true;
  bool heard_ = false;
  bool finishing_ = false;
  std::optional<absl::Status> end_;
};

ControlStream::ControlStream(const std::string& ip, uint16_t port, const TlsFiles* tls)
    : reactor_(std::make_unique<Reactor>(ip, port, tls)) {}

ControlStream::~ControlStream() { reactor_->Finish(); }

void ControlStream::Prove(const proto::Hello& hello) { reactor_->Prove(hello); }

void ControlStream::Send(proto::ClientMessage message) { reactor_->Send(std::move(message)); }

absl::StatusOr<proto::SchedulerMessage> ControlStream::Receive(absl::Duration timeout,
                                                               const std::stop_token& stop) {
  return reactor_->Receive(timeout, stop);
}

void ControlStream::Listen(Listener listener) { reactor_->Listen(std::move(listener)); }

}  // namespace banyan::net
