// A HealthServer runs gRPC's standard health service on a port of its own, with neither the token
// nor TLS, since a kubelet's probes can show neither. Any thread may call it.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "net/io/address.h"

namespace banyan::net {

class HealthServer {
 public:
  // The server starts alive and not ready. `bind.host` is an ip.
  static absl::StatusOr<std::unique_ptr<HealthServer>> Start(const HostPort& bind);
  ~HealthServer();

  // Sets the states of the services "" and "ready".
  void Set(bool alive, bool ready);
  uint16_t port() const;

 private:
  struct State;

  HealthServer();

  const std::unique_ptr<State> state_;
};

}  // namespace banyan::net
