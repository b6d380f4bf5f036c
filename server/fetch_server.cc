#include "server/fetch_server.h"

#include "base/status.h"

namespace banyan {

absl::Status FetchServer::Serve(const TreeKey& stream, std::string_view opening,
                                const IndexSet& tensors) {
  BANYAN_RETURN_IF_ERROR(engine_.OpenRoot(opening));
  const auto send = [this, stream](Frame update) { engine_.Submit(stream, std::move(update)); };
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

std::optional<Closure> FetchServer::OnTreeOpened(const TreePart& part) {
  if (part.is_root()) return std::nullopt;
  return Closure::Broken("a shard fetches nothing");
}

void FetchServer::OnTreeClosed(const TreeKey& tree, const Closure& /*closure*/) {
  std::erase_if(readouts_, [&](const auto& readout) { return readout.first == tree; });
}

}  // namespace banyan
