#include "net/engine/transfer_client.h"

#include "net/engine/engine.h"

namespace banyan::net {

TransferClient::TransferClient(Engine& engine, std::optional<Purpose> purpose)
    : attached_to_(engine) {
  engine.Attach(*this, purpose);
}

TransferClient::~TransferClient() { attached_to_.Detach(*this); }

}  // namespace banyan::net
