// It compiles only if net/forwarding/libbpf.h agrees with libbpf's own headers. .ci/run compiles it
// with the system's compiler, which has those.
#include "net/forwarding/libbpf.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <cstddef>
#include <type_traits>

namespace {

using banyan::net::Libbpf;

// Two types are passed alike if both are pointers or neither is, and they have one size.
template <typename A, typename B>
constexpr bool kPassedAlike = std::is_pointer_v<A> == std::is_pointer_v<B> &&
                              sizeof(std::conditional_t<std::is_void_v<A>, char, A>) ==
                                  sizeof(std::conditional_t<std::is_void_v<B>, char, B>);

template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool CalledAlike(R (*Libbpf::* /*ours*/)(Ours...), S (* /*theirs*/)(Theirs...)) {
  return kPassedAlike<R, S> && (kPassedAlike<Ours, Theirs> && ...);
}

static_assert(CalledAlike(&Libbpf::open, bpf_object__open_mem));
static_assert(CalledAlike(&Libbpf::load, bpf_object__load));
static_assert(CalledAlike(&Libbpf::close, bpf_object__close));
static_assert(CalledAlike(&Libbpf::find_program, bpf_object__find_program_by_name));
static_assert(CalledAlike(&Libbpf::program_descriptor, bpf_program__fd));
static_assert(CalledAlike(&Libbpf::map_descriptor, bpf_object__find_map_fd_by_name));
static_assert(CalledAlike(&Libbpf::update, bpf_map_update_elem));
static_assert(CalledAlike(&Libbpf::lookup, bpf_map_lookup_elem));
static_assert(CalledAlike(&Libbpf::erase, bpf_map_delete_elem));
static_assert(CalledAlike(&Libbpf::next_key, bpf_map_get_next_key));
static_assert(CalledAlike(&Libbpf::possible_cpus, libbpf_num_possible_cpus));
static_assert(CalledAlike(&Libbpf::create_hook, bpf_tc_hook_create));
static_assert(CalledAlike(&Libbpf::attach, bpf_tc_attach));
static_assert(CalledAlike(&Libbpf::detach, bpf_tc_detach));

using Hook = Libbpf::TcHook;
static_assert(offsetof(Hook, interface) == offsetof(bpf_tc_hook, ifindex));
static_assert(offsetof(Hook, attach_point) == offsetof(bpf_tc_hook, attach_point));
static_assert(offsetof(Hook, parent) == offsetof(bpf_tc_hook, parent));
static_assert(Hook().attach_point == BPF_TC_INGRESS);

using Options = Libbpf::TcOptions;
static_assert(offsetof(Options, program) == offsetof(bpf_tc_opts, prog_fd));
static_assert(offsetof(Options, flags) == offsetof(bpf_tc_opts, flags));
static_assert(offsetof(Options, program_id) == offsetof(bpf_tc_opts, prog_id));
static_assert(offsetof(Options, handle) == offsetof(bpf_tc_opts, handle));
static_assert(offsetof(Options, priority) == offsetof(bpf_tc_opts, priority));
static_assert(Options::kReplace == BPF_TC_F_REPLACE);

}  // namespace
