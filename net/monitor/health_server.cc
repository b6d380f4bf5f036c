#include "net/monitor/health_server.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "net/monitor/cannot_listen.h"

namespace banyan::net {

struct HealthServer::State {
  // gRPC starts no server without a service of the caller's. This one refuses every call.
  grpc::CallbackGenericService nothing;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

HealthServer::HealthServer() : state_(std::make_unique<State>()) {}

HealthServer::~HealthServer() {
  if (state_->server) state_->server->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<std::unique_ptr<HealthServer>> HealthServer::Start(const HostPort& bind) {
  std::unique_ptr<HealthServer> health(new HealthServer());
  State& state = *health->state_;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.AddListeningPort(JoinHostPort(bind.host, bind.port), grpc::InsecureServerCredentials(),
                           &state.port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10'000);
  builder.SetMaxReceiveMessageSize(1024);
  // Anybody may connect, and past this gRPC drops connections to make room.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(size_t{16} << 20));
  builder.RegisterCallbackGenericService(&state.nothing);
  state.server = builder.BuildAndStart();
  if (!state.server || state.port == 0) return CannotListen(bind);
  health->Set(true, false);
  return health;
}

void HealthServer::Set(bool alive, bool ready) {
  state_->server->GetHealthCheckService()->SetServingStatus("", alive);
  state_->server->GetHealthCheckService()->SetServingStatus("ready", ready);
}

uint16_t HealthServer::port() const { return static_cast<uint16_t>(state_->port); }

}  // namespace banyan::net
