// What a peer can do with its grants, tried by one that speaks bare verbs.
#include <fcntl.h>

#include <asio/io_context.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>

#include "net/io/shared_library.h"
#include "net/rdma/transfers.h"
#include "tests/net/pair.h"
#include "tests/rdma/cards.h"

namespace banyan::testing {
namespace {

constexpr const char* kIp = "192.0.2.1";

struct Member {
  explicit Member(const net::RdmaOptions& options)
      : cards(net::RdmaNetwork::Open(loop, pool, options).value()) {}

  bool RunUntil(const std::function<bool()>& condition) {
    return Eventually([&] {
      loop.io().restart();
      loop.io().run_for(std::chrono::milliseconds(1));
      return condition();
    });
  }

  memory::BufferPool pool;
  net::EventLoop loop;
  std::unique_ptr<net::RdmaNetwork> cards;
};

// The member dials it.
class BarePeer {
 public:
  explicit BarePeer(Member& member)
      : member_(member), events_(net::verbs().create_event_channel()) {
    fcntl(events_->fd, F_SETFL, O_NONBLOCK);
    rdma_cm_id* id = nullptr;
    sockaddr_storage address = net::SocketAddress(kIp, 0).value();
    REQUIRE(net::verbs().create_id(events_.get(), &id, nullptr, RDMA_PS_TCP) == 0);
    listener_.reset(id);
    REQUIRE(net::verbs().bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0);
    REQUIRE(net::verbs().listen(id, 1) == 0);
    channel = member.cards->Dial({kIp, kIp, ntohs(id->route.addr.src_sin.sin_port)});

    rdma_cm_event* request = nullptr;
    REQUIRE(
        member.RunUntil([&] { return net::verbs().get_cm_event(events_.get(), &request) == 0; }));
    id = request->id;
    id_.reset(id);
    net::verbs().ack_cm_event(request);
    domain_.reset(net::verbs().alloc_pd(id->verbs));
    completions_.reset(net::verbs().create_cq(id->verbs, 8, nullptr, nullptr, 0));
    region_.reset(net::verbs().reg_mr_iova2(domain_.get(), buffer_.data(), buffer_.size(),
                                            reinterpret_cast<uintptr_t>(buffer_.data()),
                                            IBV_ACCESS_LOCAL_WRITE));
    ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {4, 4, 1, 1},
                            .qp_type = IBV_QPT_RC};
    REQUIRE(net::verbs().create_qp(id, domain_.get(), &wanted) == 0);
    ibv_sge place = Buffer(buffer_.size());
    ibv_recv_wr receive{.wr_id = kReceive, .sg_list = &place, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    const net::RdmaTerms terms{.receives = 4, .message_bytes = kMiB};
    for (uint32_t posted = 0; posted < terms.receives; ++posted) {
      REQUIRE(ibv_post_recv(id->qp, &receive, &refused) == 0);
    }
    rdma_conn_param parameters{.private_data = &terms, .private_data_len = sizeof terms};
    REQUIRE(net::verbs().accept(id, &parameters) == 0);
  }
  ~BarePeer() { channel->Close(); }

  net::Grant TakeGrant() {
    REQUIRE(Complete(kReceive) == IBV_WC_SUCCESS);
    net::Grant grant;
    std::memcpy(&grant, buffer_.data(), sizeof grant);
    return grant;
  }

  ibv_wc_status Write(const net::Grant& grant, char value,
                      ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) {
    buffer_.fill(value);
    ibv_sge source = Buffer(grant.bytes);
    ibv_send_wr write{.wr_id = kWrite,
                      .sg_list = &source,
                      .num_sge = 1,
                      .opcode = opcode,
                      .send_flags = IBV_SEND_SIGNALED};
    write.imm_data = htonl(static_cast<uint32_t>(net::PacketKind::kWritten) << 24);
    write.wr.rdma = {grant.address, grant.key};
    ibv_send_wr* refused = nullptr;
    REQUIRE(ibv_post_send(id_->qp, &write, &refused) == 0);
    return Complete(kWrite);
  }

  int traffic_class() const {
    decltype(&ibv_query_qp) query = nullptr;
    net::SharedLibrary::Open("libibverbs.so.1")->Find("ibv_query_qp", query);
    ibv_qp_attr attributes{.path_mtu = IBV_MTU_256};
    ibv_qp_init_attr initial{.qp_type = IBV_QPT_RC};
    REQUIRE(query(id_->qp, &attributes, IBV_QP_AV, &initial) == 0);
    return attributes.ah_attr.grh.traffic_class;
  }

  std::shared_ptr<net::Channel> channel;  // The member's end.

 private:
  static constexpr uint64_t kReceive = 1;
  static constexpr uint64_t kWrite = 2;

  ibv_sge Buffer(size_t bytes) {
    return {reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(bytes),
            region_->lkey};
  }

  ibv_wc_status Complete(uint64_t id) {
    ibv_wc completion{};
    REQUIRE(member_.RunUntil([&] {
      return ibv_poll_cq(completions_.get(), 1, &completion) == 1 && completion.wr_id == id;
    }));
    return completion.status;
  }

  Member& member_;
  std::array<char, net::RdmaTerms::kPacketBytes> buffer_{};
  net::Owned<rdma_event_channel> events_;
  net::Owned<ibv_pd> domain_;
  net::Owned<ibv_mr> region_;
  net::Owned<ibv_cq> completions_;
  net::Owned<rdma_cm_id> listener_;
  net::Owned<rdma_cm_id> id_;
};

TEST_CASE("A peer can write the place that it was granted, until it has, and nothing else") {
  constexpr size_t kTensorBytes = 64 * kKiB;
  constexpr uint32_t kBytes = 1000;
  const bool windows = GENERATE(true, false);
  std::string memory(3 * kTensorBytes, 'o');
  std::string expected = memory;
  Member member({.devices = {"rxe0"}, .limits = {.windows = windows}});
  REQUIRE(member.cards->listening().front().limits.windows == windows);
  bool returned = false;
  BarePeer peer(member);
  const auto grant_at = [&](size_t offset) {
    const memory::Payload tensor =
        Lend(&memory[kTensorBytes], kTensorBytes, [&] { returned = true; });
    REQUIRE(peer.channel->Expect(tensor.Slice(offset, kBytes)).ok());
    const net::Grant grant = peer.TakeGrant();
    CHECK((grant.address == reinterpret_cast<uintptr_t>(tensor.data() + offset) &&
           grant.bytes == kBytes));
    return grant;
  };

  // Soft-RoCE holds a write to the bounds of the region behind a window, and not to the window's
  // own. So with windows, the place lies at an end of its tensor.
  const size_t margin = windows ? 0 : 5000;
  SECTION("before it") {
    const net::Grant grant = grant_at(margin);
    CHECK(peer.Write({grant.address - 1, grant.key, 1}, 'x') == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("past it") {
    const net::Grant grant = grant_at(kTensorBytes - kBytes - margin);
    CHECK(peer.Write({grant.address, grant.key, kBytes + 1}, 'x') == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("twice") {
    const net::Grant grant = grant_at(0);
    CHECK(peer.Write(grant, 'y', IBV_WR_RDMA_WRITE_WITH_IMM) == IBV_WC_SUCCESS);
    expected.replace(kTensorBytes, kBytes, kBytes, 'y');
    REQUIRE(member.RunUntil([&] { return returned; }));
    CHECK(peer.Write(grant, 'x') == IBV_WC_REM_ACCESS_ERR);
  }
  if (windows) {
    SECTION("as another peer") {
      const net::Grant grant = grant_at(0);
      BarePeer other(member);
      REQUIRE(other.channel->Expect(member.pool.Take(kBytes)).ok());
      other.TakeGrant();
      CHECK(other.Write(grant, 'x') == IBV_WC_REM_ACCESS_ERR);
    }
  }
  CHECK((memory == expected));
}

TEST_CASE("A connection has the traffic class that was asked for") {
  const uint8_t traffic_class = GENERATE(0, 106);
  Member member({.devices = {"rxe0"}, .traffic_class = traffic_class});
  CHECK(BarePeer(member).traffic_class() == traffic_class);
}

}  // namespace
}  // namespace banyan::testing
