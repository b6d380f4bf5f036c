#include "server/fetch_server.h"

#include "base/status.h"

namespace banyan::server {

absl::Status FetchServer::Serve(const net::TreeKey& stream, std::string_view opening,
                                const net::IndexSet& tensors) {
  BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(opening));
  const auto send = [this, stream](net::Frame update) {
    engine_.Submit(stream, std::move(update));
  };
  readouts_.emplace_back(stream, replica_.Read(tensors, send));
  return absl::OkStatus();
}

absl::Status FetchServer::Advance() {
  for (; busy(); readouts_.pop_front()) {
    Readout& readout = readouts_.front().second;
    BANYAN_ASSIGN_OR_RETURN(const bool ended, readout.Advance(engine_.budget(), engine_.pool()));
    if (!ended) break;
  }
  return absl::OkStatus();
}

std::optional<net::Closure> FetchServer::OnTreeOpened(const net::TreePart& part) {
  if (part.is_root()) return std::nullopt;
  return net::Closure::Broken("a shard fetches nothing");
}

void FetchServer::OnTreeClosed(const net::TreeKey& tree, const net::Closure& /*closure*/) {
  std::erase_if(readouts_, [&](const auto& readout) { return readout.first == tree; });
}

}  // namespace banyan::server
