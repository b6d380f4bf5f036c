#include "relay/relay.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "net/control/messages.h"

namespace banyan::relay {

Relay::Relay(net::MemberContext context, const RelayOptions& options)
    : net::Member(std::move(context)),
      net::TransferClient(engine(), std::nullopt),
      memory_bytes_(options.memory_bytes) {
  proto::Registration registration;
  registration.set_role(proto::ROLE_RELAY);
  registration.set_throughput_cap_bps(options.throughput_cap.value_or(Rate()).bits_per_second());
  Register(std::move(registration));
}

void Relay::Stop() {
  Finish(absl::OkStatus(), net::Closure::Broken(absl::StrCat("relay ", node(), " was stopped")));
}

void Relay::OnMessage(const proto::SchedulerMessage& message, absl::Time /*now*/) {
  // A frozen shard or worker would never close its streams.
  if (message.has_ended()) {
    const net::Closure closure = net::Closure::For(net::FromProto(message.ended().error()));
    engines().ForEach(
        [&](net::Engine& each) { each.CloseJob(JobId{message.ended().job()}, closure); });
  }
}

std::optional<net::Closure> Relay::OnTreeOpened(const net::TreePart& part) {
  if (outcome()) return net::Closure::Broken("it is stopping");
  // This tree replaces the transfer's older ones, which are closing.
  absl::erase_if(promises_, [&](const auto& promise) {
    const bool replaced =
        promise.first.transfer == part.key.transfer && promise.first.epoch < part.key.epoch;
    if (replaced) promised_bytes_ -= promise.second;
    return replaced;
  });
  // Each end of a multicast holds a window more.
  const uint64_t needed =
      part.window_bytes * (part.lanes * (1 + part.children.size()) + part.multicasts.size());
  if (promised_bytes_ + needed > memory_bytes_) {
    return net::Closure{net::Closure::Reason::kFailed,
                        absl::StrCat("a tree needs ", FormatSize(needed), " of buffers, and ",
                                     FormatSize(promised_bytes_), " of ", FormatSize(memory_bytes_),
                                     " are taken; raise the relay's --memory")};
  }
  promised_bytes_ += needed;
  promises_[part.key] = needed;
  return std::nullopt;
}

void Relay::OnTreeClosed(const net::TreeKey& tree, const net::Closure& /*closure*/) {
  if (auto promise = promises_.extract(tree)) promised_bytes_ -= promise.mapped();
}

}  // namespace banyan::relay
