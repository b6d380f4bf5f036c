#include "net/engine/transfer_client.h"

#include "net/engine/engines.h"

namespace banyan::net {

TransferClient::TransferClient(Engine& home, std::optional<Purpose> purpose) : attached_to_(home) {
  home.all().Attach(*this, purpose);
}

TransferClient::~TransferClient() { attached_to_.all().Detach(*this); }

StripeClient::StripeClient(Engine& engine, Purpose purpose) : engine_(engine), purpose_(purpose) {
  engine.stripe_client_ = this;
}

StripeClient::~StripeClient() {
  if (engine_.stripe_client_ == this) engine_.stripe_client_ = nullptr;
}

}  // namespace banyan::net
