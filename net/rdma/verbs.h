// The host's libibverbs, loaded at run time: Banyan starts without it, and finds
// the drivers that match the host's cards. Posting and polling are inline, and need no entry here.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

#include "absl/status/status.h"

// clang-format off
#define BANYAN_IBV_FUNCTIONS(X) \
  X(ack_cq_events)              \
  X(alloc_pd)                   \
  X(close_device)               \
  X(create_comp_channel)        \
  X(create_cq)                  \
  X(create_qp)                  \
  X(dealloc_pd)                 \
  X(dereg_mr)                   \
  X(destroy_comp_channel)       \
  X(destroy_cq)                 \
  X(destroy_qp)                 \
  X(free_device_list)           \
  X(get_cq_event)               \
  X(get_device_list)            \
  X(is_fork_initialized)        \
  X(modify_qp)                  \
  X(open_device)                \
  X(query_device)               \
  X(query_gid)                  \
  X(query_port)                 \
  X(reg_dmabuf_mr)              \
  X(reg_mr_iova2)               \
  X(wc_status_str)
// clang-format on

namespace banyan::net {

// Each function goes by its name less its prefix.
struct Verbs {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define BANYAN_IBV_MEMBER(name) decltype(&::ibv_##name) name = nullptr;
  BANYAN_IBV_FUNCTIONS(BANYAN_IBV_MEMBER)
};

// Loads the library, unless a fork would break transfers on this kernel. Any thread may call it.
absl::Status LoadVerbs();
// LoadVerbs must have succeeded.
const Verbs& verbs();

// Returns "cannot `act`: " and errno's text. Verbs give a bare ENOMEM when locked memory is short,
// so that case states the limit, and the need for `locked_bytes` more.
absl::Status VerbsError(std::string_view act, size_t locked_bytes = 0);

struct DestroyVerbsObject {
  void operator()(ibv_pd* domain) const { verbs().dealloc_pd(domain); }
  void operator()(ibv_mr* region) const { verbs().dereg_mr(region); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
  void operator()(ibv_cq* queue) const { verbs().destroy_cq(queue); }
  void operator()(ibv_comp_channel* channel) const { verbs().destroy_comp_channel(channel); }
  void operator()(ibv_qp* queues) const { verbs().destroy_qp(queues); }
  void operator()(ibv_context* device) const { verbs().close_device(device); }
};

template <typename T>
using Owned = std::unique_ptr<T, DestroyVerbsObject>;

// A Domain is a protection domain, which keeps its device open. Registrations share it, since they
// may outlive their card's use.
using Domain = std::shared_ptr<ibv_pd>;

}  // namespace banyan::net
