// A ControlStream is the client's end of a gRPC session with the scheduler. Any thread may call it.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/wire/tls_files.h"
#include "proto/control.pb.h"

namespace banyan::net {

class ControlStream {
 public:
  // A Listener gets each message, and at the end the reason that the stream ended.
  using Listener = std::function<void(absl::StatusOr<proto::SchedulerMessage>)>;

  // Starts connecting to an ip. A failure comes out of Receive.
  ControlStream(const std::string& ip, uint16_t port, const TlsFiles* tls);
  // Gives what has been sent a second to arrive. No listener runs afterwards.
  ~ControlStream();

  // Prove may be called at most once. The scheduler answers on the stream.
  void Prove(const proto::Hello& hello);
  void Send(proto::ClientMessage message);

  absl::StatusOr<proto::SchedulerMessage> Receive(absl::Duration timeout,
                                                  const std::stop_token& stop = {});

  // From now on messages go to `listener`, on gRPC's threads, starting with those that wait.
  void Listen(Listener listener);

 private:
  class Proof;
  class Reactor;

  std::shared_ptr<Reactor> reactor_;
};

}  // namespace banyan::net
