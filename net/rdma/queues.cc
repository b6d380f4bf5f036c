#include "net/rdma/queues.h"

#include <algorithm>
#include <cerrno>
#include <random>

#include "base/status.h"

namespace banyan::net {
namespace {

// A packet is sent 7 times, 4.096 µs × 2^17 apart, so a host that has vanished is given up after
// 3.8 s. With one more retry, Soft-RoCE tries for ever.
constexpr uint8_t kAckTimeout = 17;
constexpr uint8_t kRetries = 6;
constexpr uint8_t kHopLimit = 64;
// A generous guess, which serves only to explain an ENOMEM.
constexpr size_t kQueueBytes = 512 * kKiB;

absl::Status Modify(ibv_qp& pair, ibv_qp_attr attributes, int mask, std::string_view act) {
  const int error = verbs().modify_qp(&pair, &attributes, mask | IBV_QP_STATE);
  if (error > 0) errno = error;
  return error == 0 ? absl::OkStatus() : VerbsError(act);
}

// The subnet manager may give a port another LID at any time, so it is read for each queue pair.
absl::StatusOr<QueuesAddress> AddressOf(const Card& card, const ibv_qp& pair) {
  BANYAN_ASSIGN_OR_RETURN(const ibv_port_attr port, card.QueryPort());
  ibv_gid gid{};
  if (verbs().query_gid(pair.context, card.chosen.port.number, static_cast<int>(card.chosen.gid),
                        &gid) != 0)
    return VerbsError("read the port's GID");
  const bool infiniband = card.chosen.port.infiniband;
  return QueuesAddress{.gid = std::to_array(gid.raw),
                       .number = pair.qp_num,
                       // A late packet for an earlier queue pair of this number then does not fit.
                       .first_packet = std::random_device()() & 0xffffff,
                       .lid = infiniband ? port.lid : uint16_t{0},
                       .mtu = static_cast<uint8_t>(port.active_mtu),
                       .traffic_class = card.context.options.traffic_class,
                       .needs_gid = !infiniband || (port.flags & IBV_QPF_GRH_REQUIRED) != 0};
}

}  // namespace

absl::StatusOr<Queues> Queues::Create(const Card& card, void* owner) {
  Queues made;
  const uint32_t depth = card.limits.queue_depth;
  made.completions.reset(verbs().create_cq(card.domain->context, static_cast<int>(2 * depth), owner,
                                           card.completions.get(), 0));
  if (made.completions == nullptr) return VerbsError("create a completion queue", kQueueBytes);
  // A card does not report how much it can take inline, and refuses a wish for more.
  for (made.inline_bytes = card.limits.inline_bytes;; made.inline_bytes /= 2) {
    ibv_qp_init_attr wanted{.send_cq = made.completions.get(),
                            .recv_cq = made.completions.get(),
                            .cap = {depth, depth, 1, 1, made.inline_bytes},
                            .qp_type = IBV_QPT_RC};
    made.pair.reset(verbs().create_qp(card.domain.get(), &wanted));
    if (made.pair != nullptr) break;
    if (made.inline_bytes == 0) return VerbsError("create a queue pair", kQueueBytes);
  }
  // The peer may write where it has a key, and may read nothing.
  BANYAN_RETURN_IF_ERROR(Modify(*made.pair,
                                {.qp_state = IBV_QPS_INIT,
                                 .path_mtu = IBV_MTU_256,
                                 .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                 .pkey_index = card.chosen.port.partition,
                                 .port_num = static_cast<uint8_t>(card.chosen.port.number)},
                                IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
                                "set up a queue pair"));
  BANYAN_ASSIGN_OR_RETURN(made.address, AddressOf(card, *made.pair));
  return made;
}

ibv_ah_attr WayBetween(const ChosenPort& port, const QueuesAddress& own, const QueuesAddress& peer,
                       uint8_t traffic_class) {
  ibv_ah_attr way{.dlid = peer.lid, .port_num = static_cast<uint8_t>(port.port.number)};
  if (own.needs_gid == 0 && peer.needs_gid == 0) return way;
  way.is_global = 1;
  way.grh = {.sgid_index = static_cast<uint8_t>(port.gid),
             .hop_limit = kHopLimit,
             .traffic_class = traffic_class};
  std::ranges::copy(peer.gid, way.grh.dgid.raw);
  return way;
}

absl::Status Queues::Aim(const Card& card, const QueuesAddress& peer, uint8_t traffic_class) const {
  const uint8_t mtu = std::clamp<uint8_t>(peer.mtu, IBV_MTU_256, address.mtu);
  const absl::Status found =
      Modify(*pair,
             {.qp_state = IBV_QPS_RTR,
              .path_mtu = static_cast<ibv_mtu>(mtu),
              .rq_psn = peer.first_packet,
              .dest_qp_num = peer.number,
              .ah_attr = WayBetween(card.chosen, address, peer, traffic_class),
              .max_dest_rd_atomic = 1,
              .min_rnr_timer = 1},
             IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
             "reach the peer's RDMA card");
  if (!found.ok()) {
    return absl::UnavailableError(
        absl::StrCat(found.message(),
                     "; check that the cards share a network, or choose them with --rdma-devices"));
  }
  // Credits keep a receiver ready, so one that is not is a fault at once.
  return Modify(*pair,
                {.qp_state = IBV_QPS_RTS,
                 .path_mtu = IBV_MTU_256,
                 .sq_psn = address.first_packet,
                 .max_rd_atomic = 1,
                 .timeout = kAckTimeout,
                 .retry_cnt = kRetries,
                 .rnr_retry = 0},
                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                    IBV_QP_RNR_RETRY,
                "start a queue pair");
}

void Queues::Halt() const {
  Modify(*pair, {.qp_state = IBV_QPS_ERR, .path_mtu = IBV_MTU_256}, 0, "stop a queue pair")
      .IgnoreError();
}

}  // namespace banyan::net
