#include "net/rdma/card.h"

#include <algorithm>
#include <span>

#include "base/status.h"

namespace banyan::net {
namespace {

constexpr uint32_t kSoftRoceVendor = 0xffffff;
constexpr uint32_t kMinQueueDepth = 8;

absl::StatusOr<Domain> OpenDomain(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(
      verbs().get_device_list(&count), verbs().free_device_list);
  Owned<ibv_context> opened;
  errno = ENODEV;
  for (ibv_device* device : std::span(devices.get(), devices ? count : 0)) {
    if (name == device->name) opened.reset(verbs().open_device(device));
  }
  if (opened == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        VerbsError("open the card").message(),
        "; it needs its provider library (ibverbs-providers), and access to its file in "
        "/dev/infiniband"));
  }
  ibv_pd* const domain = verbs().alloc_pd(opened.get());
  if (domain == nullptr) return VerbsError("allocate a protection domain");
  return Domain(domain, [device = std::shared_ptr<ibv_context>(std::move(opened))](ibv_pd* own) {
    verbs().dealloc_pd(own);
  });
}

// Every request has one scatter entry, which every card allows.
absl::Status QueryLimits(Card& card) {
  BANYAN_ASSIGN_OR_RETURN(const ibv_port_attr port, card.QueryPort());
  ibv_device_attr device{};
  if (verbs().query_device(card.domain->context, &device) != 0) return VerbsError("query the card");
  card.is_software = device.vendor_id == kSoftRoceVendor;
  CardLimits& limits = card.limits = card.context.options.limits;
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
                   Owned<ibv_mw>(ibv_alloc_mw(card.domain.get(), IBV_MW_TYPE_2)) != nullptr;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Card>> Card::Open(RdmaContext& context, ChosenPort chosen) {
  auto card = std::make_unique<Card>(context, std::move(chosen));
  BANYAN_ASSIGN_OR_RETURN(card->domain, OpenDomain(card->chosen.port.device));
  BANYAN_RETURN_IF_ERROR(QueryLimits(*card));
  card->completions.reset(verbs().create_comp_channel(card->domain->context));
  if (card->completions == nullptr) return VerbsError("create a completion channel");
  return card;
}

absl::StatusOr<ibv_port_attr> Card::QueryPort() const {
  ibv_port_attr port{.max_mtu = IBV_MTU_256, .active_mtu = IBV_MTU_256};
  if (verbs().query_port(domain->context, chosen.port.number,
                         reinterpret_cast<_compat_ibv_port_attr*>(&port)) != 0)
    return VerbsError("query the port");
  return port;
}

}  // namespace banyan::net
