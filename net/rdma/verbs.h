// The host's libibverbs and librdmacm, loaded at run time: Banyan starts without them, and finds
// the drivers that match the host's cards. Posting and polling are inline, and need no entry here.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <string_view>

#include "absl/status/status.h"

#define BANYAN_IBV_FUNCTIONS(X) \
  X(ack_cq_events)              \
  X(alloc_pd)                   \
  X(create_comp_channel)        \
  X(create_cq)                  \
  X(dealloc_pd)                 \
  X(dereg_mr)                   \
  X(destroy_comp_channel)       \
  X(destroy_cq)                 \
  X(get_cq_event)               \
  X(is_fork_initialized)        \
  X(query_device) X(query_port) X(reg_dmabuf_mr) X(reg_mr_iova2) X(wc_status_str)

#define BANYAN_RDMA_FUNCTIONS(X) \
  X(accept)                      \
  X(ack_cm_event)                \
  X(bind_addr)                   \
  X(connect)                     \
  X(create_event_channel)        \
  X(create_id)                   \
  X(create_qp)                   \
  X(destroy_event_channel)       \
  X(destroy_id)                  \
  X(destroy_qp)                  \
  X(disconnect) X(get_cm_event) X(listen) X(reject) X(resolve_addr) X(resolve_route) X(set_option)

namespace banyan::net {

// Each function goes by its name less its prefix.
struct Verbs {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BANYAN_IBV_MEMBER(name) decltype(&::ibv_##name) name = nullptr;
#define BANYAN_RDMA_MEMBER(name) decltype(&::rdma_##name) name = nullptr;
  // NOLINTEND(bugprone-macro-parentheses)
  BANYAN_IBV_FUNCTIONS(BANYAN_IBV_MEMBER)
  BANYAN_RDMA_FUNCTIONS(BANYAN_RDMA_MEMBER)
};

// It also refuses a kernel on which a fork would break transfers. Any thread may call it.
absl::Status LoadVerbs();
// LoadVerbs must have succeeded.
const Verbs& verbs();

// "cannot `act`: " and errno's text. Verbs give a bare ENOMEM when locked memory is short, so that
// case states the limit, and the need for `locked_bytes` more.
absl::Status VerbsError(std::string_view act, size_t locked_bytes = 0);

struct DestroyVerbsObject {
  void operator()(ibv_pd* domain) const { verbs().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { verbs().dereg_mr(region); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  void operator()(ibv_cq* queue) const { verbs().destroy_cq(queue); }
  void operator()(ibv_comp_channel* channel) const { verbs().destroy_comp_channel(channel); }
  void operator()(rdma_event_channel* channel) const { verbs().destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const {
    if (id->qp != nullptr) verbs().destroy_qp(id);
    verbs().destroy_id(id);
  }
};

template <typename T>
using Owned = std::unique_ptr<T, DestroyVerbsObject>;

// A protection domain. Registrations share it, since they may outlive their card's use.
using Domain = std::shared_ptr<ibv_pd>;

}  // namespace banyan::net
