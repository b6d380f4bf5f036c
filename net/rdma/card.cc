#include "net/rdma/card.h"

#include <algorithm>
#include <asio/ip/tcp.hpp>
#include <cstring>

#include "base/status.h"
#include "base/text.h"

namespace banyan::net {
namespace {

constexpr uint32_t kSoftRoceVendor = 0xffffff;
constexpr int kBacklog = 1024;
constexpr uint32_t kMinQueueDepth = 8;

// Every request has one scatter entry, which every card allows.
absl::StatusOr<CardLimits> QueryLimits(const rdma_cm_id& id, ibv_pd& domain, CardLimits limits) {
  ibv_device_attr device{};
  ibv_port_attr port{.max_mtu = IBV_MTU_256, .active_mtu = IBV_MTU_256};
  if (verbs().query_device(id.verbs, &device) != 0 ||
      verbs().query_port(id.verbs, id.port_num, reinterpret_cast<_compat_ibv_port_attr*>(&port)) !=
          0) {
    return VerbsError("query the card");
  }
  limits.message_bytes = std::min(limits.message_bytes, port.max_msg_sz);
  // One completion queue takes a queue pair's sends and its receives.
  limits.queue_depth = std::min({limits.queue_depth, static_cast<uint32_t>(device.max_qp_wr),
                                 static_cast<uint32_t>(device.max_cqe / 2)});
  if (limits.queue_depth < kMinQueueDepth || device.max_sge < 1) {
    return absl::FailedPreconditionError("the card's queues are too small");
  }
  // Type 2B is bound to one queue pair. Some drivers claim it, and their libraries lack it.
  limits.windows = limits.windows &&
                   (device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0 &&
                   Owned<ibv_mw>(ibv_alloc_mw(&domain, IBV_MW_TYPE_2)) != nullptr;
  return limits;
}

}  // namespace

absl::StatusOr<sockaddr_storage> SocketAddress(const std::string& ip, uint16_t port) {
  asio::error_code error;
  const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(ip, error), port);
  if (error) return absl::FailedPreconditionError(Quoted(ip) + " is not an IP address");
  sockaddr_storage address{};
  std::memcpy(&address, endpoint.data(), endpoint.size());
  return address;
}

absl::StatusOr<Owned<rdma_cm_id>> RdmaContext::NewId(void* owner) const {
  rdma_cm_id* created = nullptr;
  if (verbs().create_id(events.get(), &created, owner, RDMA_PS_TCP) != 0) {
    return VerbsError("create a connection");
  }
  Owned<rdma_cm_id> id(created);
  // Where none is set, the host's default applies.
  if (uint8_t traffic_class = options.traffic_class;
      traffic_class != 0 && verbs().set_option(created, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                               &traffic_class, sizeof traffic_class) != 0) {
    return VerbsError("set the traffic class");
  }
  return id;
}

absl::StatusOr<std::unique_ptr<Card>> Card::Open(RdmaContext& context, ChosenPort chosen) {
  auto card = std::make_unique<Card>(context, std::move(chosen));
  const std::string& ip = card->chosen.interface.ip;
  BANYAN_ASSIGN_OR_RETURN(sockaddr_storage address, SocketAddress(ip, 0));
  BANYAN_ASSIGN_OR_RETURN(card->listener, context.NewId(card.get()));
  rdma_cm_id& id = *card->listener;
  if (verbs().bind_addr(&id, reinterpret_cast<sockaddr*>(&address)) != 0 || id.verbs == nullptr ||
      verbs().listen(&id, kBacklog) != 0) {
    return absl::UnavailableError(absl::StrCat(
        VerbsError("listen on " + ip).message(),
        "; the card needs its provider library (ibverbs-providers), and access to its file in "
        "/dev/infiniband"));
  }
  // The port lies at the same place for both families.
  card->port = ntohs(id.route.addr.src_sin.sin_port);
  Owned<ibv_pd> domain(verbs().alloc_pd(id.verbs));
  if (domain == nullptr) return VerbsError("allocate a protection domain");
  card->domain = std::move(domain);
  BANYAN_ASSIGN_OR_RETURN(card->limits, QueryLimits(id, *card->domain, context.options.limits));
  ibv_device_attr device{};
  card->is_software =
      verbs().query_device(id.verbs, &device) == 0 && device.vendor_id == kSoftRoceVendor;
  card->completions.reset(verbs().create_comp_channel(id.verbs));
  if (card->completions == nullptr) return VerbsError("create a completion channel");
  return card;
}

}  // namespace banyan::net
