#include "net/monitor/peer_user.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>

#include "absl/strings/match.h"
#include "net/io/descriptor.h"

namespace banyan::net {

std::optional<uid_t> UserOfPeer(const HostPort& peer, const HostPort& own) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {
      .nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  const int family = absl::StrContains(peer.host, ':') ? AF_INET6 : AF_INET;
  request.body.sdiag_family = family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(peer.port);
  id.idiag_dport = htons(own.port);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  if (inet_pton(family, peer.host.c_str(), id.idiag_src) != 1 ||
      inet_pton(family, own.host.c_str(), id.idiag_dst) != 1)
    return std::nullopt;

  // The kernel has answered by the time that it has taken the request.
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  if (send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
    return std::nullopt;
  // A socket that has been closed shows as root's, and a listener answers for one that is gone.
  if (answer.body.idiag_inode == 0 || answer.body.id.idiag_dport != id.idiag_dport)
    return std::nullopt;
  return answer.body.idiag_uid;
}

}  // namespace banyan::net
