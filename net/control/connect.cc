#include "net/control/connect.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/awake_clock.h"
#include "base/status.h"
#include "base/text.h"
#include "net/control/messages.h"
#include "net/io/address.h"
#include "net/io/event_loop.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

absl::StatusOr<proto::SchedulerMessage> Expect(ControlStream& stream,
                                               proto::SchedulerMessage::KindCase kind,
                                               absl::Duration timeout,
                                               const std::stop_token& stop) {
  BANYAN_ASSIGN_OR_RETURN(proto::SchedulerMessage message, stream.Receive(timeout, stop));
  if (message.has_refusal() && message.refusal().code() != 0) return FromProto(message.refusal());
  if (message.kind_case() != kind) return ProtocolError("the scheduler skipped the handshake");
  return message;
}

// gRPC tells a failed TLS handshake only in words, and to a client without TLS not at all.
absl::Status WithTlsHint(const absl::Status& status, bool tls) {
  const auto says = [&](std::string_view words) {
    return absl::StrContainsIgnoreCase(status.message(), words);
  };
  if (!std::ranges::any_of(std::array{"socket closed", "reset", "broken pipe", "handshake",
                                      "certificate", "ssl", "tls", "wrong version"},
                           says))
    return status;
  return {status.code(),
          absl::StrCat(status.message(),
                       tls ? "; it needs the same --tls-ca as this process"
                           : "; if it uses TLS, give --tls-ca, --tls-cert and --tls-key")};
}

absl::StatusOr<SchedulerSession> Greet(const std::string& ip, uint16_t port, const ClusterKey& key,
                                       absl::Duration timeout, const std::stop_token& stop) {
  auto stream = std::make_unique<ControlStream>(ip, port, key.tls().get());
  const absl::StatusOr<proto::SchedulerMessage> challenge =
      Expect(*stream, proto::SchedulerMessage::kChallenge, timeout, stop);
  if (!challenge.ok()) return WithTlsHint(challenge.status(), key.tls() != nullptr);
  BANYAN_RETURN_IF_ERROR(CheckVersions(challenge->challenge().version(), kProtocolVersion));
  proto::Hello hello;
  *hello.mutable_challenge() = challenge->challenge();
  hello.set_nonce(ClusterKey::Nonce());
  const std::string nonces = challenge->challenge().nonce() + hello.nonce();
  hello.set_proof(key.Sign(ClusterKey::Use::kControlClient, nonces));
  stream->Prove(hello);

  BANYAN_ASSIGN_OR_RETURN(const proto::SchedulerMessage welcome,
                          Expect(*stream, proto::SchedulerMessage::kWelcome, timeout, stop));
  if (!key.Verify(ClusterKey::Use::kControlScheduler, nonces, welcome.welcome().proof())) {
    return absl::PermissionDeniedError("it does not hold this process's BANYAN_TOKEN");
  }
  return SchedulerSession{std::move(stream), welcome.welcome(), ip};
}

absl::StatusOr<SchedulerSession> Attempt(const HostPort& target, const ClusterKey& key,
                                         absl::Duration timeout, const std::stop_token& stop) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> ips, Resolve(target.host));
  absl::StatusOr<SchedulerSession> session;
  for (const std::string& ip : ips) {
    // People paste the scheduler's own --listen value.
    session = Greet(IsWildcard(ip) ? "127.0.0.1" : ip, target.port, key, timeout, stop);
    if (!absl::IsUnavailable(session.status())) break;
  }
  return session;
}

}  // namespace

absl::StatusOr<SchedulerSession> ConnectToScheduler(const std::string& address,
                                                    const ClusterKey& key, absl::Duration timeout,
                                                    const std::stop_token& stop) {
  absl::StatusOr<HostPort> target = ParseHostPort(address);
  if (!target.ok()) return WithContext(target.status(), "--scheduler");
  if (target->host.empty()) target->host = "127.0.0.1";
  if (target->port == 0) target->port = kDefaultSchedulerPort;

  AwakeClock clock;
  const absl::Time start = clock.Read(MonotonicNow());
  absl::Time now = start;
  bool has_waited = false;
  absl::Time log_at = start + absl::Seconds(2);
  for (absl::Duration pause = absl::Milliseconds(20);;
       pause = std::min(2 * pause, absl::Milliseconds(250))) {
    const absl::Duration patience =
        std::clamp(start + timeout - now, absl::Seconds(1), absl::Seconds(5));
    clock.SleepUntil(now + pause + patience);
    absl::StatusOr<SchedulerSession> session = Attempt(*target, key, patience, stop);
    if (session.ok() && has_waited) Log("reached the scheduler at " + address);
    if (session.ok()) return session;
    if (!absl::IsUnavailable(session.status())) {
      return WithContext(session.status(), "the scheduler at " + address);
    }
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    now = clock.Read(MonotonicNow());
    if (now >= start + timeout) {
      return WithContext(session.status(), absl::StrCat("cannot reach the scheduler at ", address,
                                                        " within ", absl::FormatDuration(timeout)));
    }
    if (now >= log_at) {
      Log(absl::StrCat("waiting for the scheduler at ", address, ": ", session.status().message()));
      log_at = now + absl::Seconds(30);
      has_waited = true;
    }
    absl::SleepFor(pause);
  }
}

absl::StatusOr<SchedulerSession> ReconnectToScheduler(const std::string& address,
                                                      const ClusterKey& key,
                                                      const std::stop_token& stop) {
  for (absl::Status logged;; absl::SleepFor(absl::Milliseconds(250))) {
    absl::StatusOr<SchedulerSession> session =
        ConnectToScheduler(address, key, absl::InfiniteDuration(), stop);
    if (session.ok() || stop.stop_requested()) return session;
    if (std::exchange(logged, session.status()) != session.status()) Log(logged.message());
  }
}

absl::StatusOr<proto::SchedulerMessage> AskScheduler(const std::string& address,
                                                     const ClusterKey& key, absl::Duration timeout,
                                                     proto::ClientMessage request,
                                                     absl::Duration time_to_act) {
  absl::StatusOr<SchedulerSession> reached = ConnectToScheduler(address, key, timeout);
  // An operator gives nothing away to a scheduler that lets everybody in.
  if (absl::IsUnauthenticated(reached.status()) && !key.given())
    reached = ConnectToScheduler(address, ClusterKey("", key.tls()), timeout);
  BANYAN_ASSIGN_OR_RETURN(const SchedulerSession session, std::move(reached));
  session.stream->Send(std::move(request));
  // A status waits up to a second for members that do not answer.
  absl::StatusOr<proto::SchedulerMessage> answer =
      session.stream->Receive(timeout + time_to_act + absl::Seconds(1));
  if (!answer.ok()) return WithContext(answer.status(), "the scheduler at " + address);
  return answer;
}

}  // namespace banyan::net
