// What a peer can do with its grants, tried by one that speaks bare verbs.
#include <asio/io_context.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <map>

#include "net/rdma/remote_writes.h"
#include "net/wire/bytes.h"
#include "tests/net/pair.h"
#include "tests/rdma/cards.h"

namespace banyan::testing {
namespace {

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
      : member_(member),
        context_{member.loop.io(), member.pool},
        card_(net::Card::Open(context_, member.cards->ports().front().chosen).value()),
        queues_(net::Queues::Create(*card_, nullptr).value()) {
    region_.reset(net::verbs().reg_mr_iova2(card_->domain.get(), buffer_.data(), buffer_.size(),
                                            reinterpret_cast<uintptr_t>(buffer_.data()),
                                            IBV_ACCESS_LOCAL_WRITE));
    channel = member.cards->OpenEnd(
        "rxe0:1", true, [this](net::RailWord word, std::string_view body) { heard_[word] = body; });
    Say(net::RailWord::kAddress, queues_.address);
    REQUIRE(member.RunUntil([&] { return heard_.contains(net::RailWord::kReady); }));
    std::string_view address = heard_[net::RailWord::kAddress];
    REQUIRE(net::TakeBytes(address, members_address));
    REQUIRE(queues_.Aim(*card_, members_address, 0).ok());
    ibv_sge place = Buffer(buffer_.size());
    ibv_recv_wr receive{.wr_id = kReceive, .sg_list = &place, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    const net::RdmaTerms terms{.receives = 4, .message_bytes = kMiB};
    for (uint32_t posted = 0; posted < terms.receives; ++posted) {
      REQUIRE(ibv_post_recv(queues_.pair.get(), &receive, &refused) == 0);
    }
    Say(net::RailWord::kReady, terms);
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
    REQUIRE(ibv_post_send(queues_.pair.get(), &write, &refused) == 0);
    return Complete(kWrite);
  }

  std::shared_ptr<net::RdmaEnd> channel;  // The member's end.
  net::QueuesAddress members_address;

 private:
  static constexpr uint64_t kReceive = 1;
  static constexpr uint64_t kWrite = 2;

  template <typename Body>
  void Say(net::RailWord word, const Body& body) const {
    std::string bytes;
    net::AppendBytes(bytes, body);
    channel->Hear(word, bytes);
  }

  ibv_sge Buffer(size_t bytes) {
    return {reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(bytes),
            region_->lkey};
  }

  ibv_wc_status Complete(uint64_t id) {
    ibv_wc completion{};
    REQUIRE(member_.RunUntil([&] {
      return ibv_poll_cq(queues_.completions.get(), 1, &completion) == 1 && completion.wr_id == id;
    }));
    return completion.status;
  }

  Member& member_;
  std::array<char, net::RdmaTerms::kPacketBytes> buffer_{};
  std::map<net::RailWord, std::string> heard_;
  net::RdmaContext context_;
  std::unique_ptr<net::Card> card_;
  net::Owned<ibv_mr> region_;
  net::Queues queues_;
};

TEST_CASE(
    "A peer can write no more than the tensor that it has a grant in, and with a window only "
    "once") {
  constexpr size_t kTensorBytes = 64 * kKiB;
  constexpr uint32_t kBytes = 1000;
  const bool windows = GENERATE(true, false);
  std::string memory(3 * kTensorBytes, 'o');
  std::string expected = memory;
  Member member({.devices = {"rxe0"}, .limits = {.windows = windows}});
  REQUIRE(member.cards->ports().front().limits.windows == windows);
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
  // own. So the place lies at an end of its tensor.
  SECTION("before it") {
    const net::Grant grant = grant_at(0);
    CHECK(peer.Write({grant.address - 1, grant.key, 1}, 'x') == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("past it") {
    const net::Grant grant = grant_at(kTensorBytes - kBytes);
    CHECK(peer.Write({grant.address, grant.key, kBytes + 1}, 'x') == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("once its connection has closed") {
    const net::Grant grant = grant_at(0);
    peer.channel->Close();
    CHECK(returned);
    CHECK(peer.Write(grant, 'x') == IBV_WC_RETRY_EXC_ERR);
  }
  if (windows) {
    SECTION("twice") {
      const net::Grant grant = grant_at(0);
      CHECK(peer.Write(grant, 'y', IBV_WR_RDMA_WRITE_WITH_IMM) == IBV_WC_SUCCESS);
      expected.replace(kTensorBytes, kBytes, kBytes, 'y');
      REQUIRE(member.RunUntil([&] { return returned; }));
      CHECK(peer.Write(grant, 'x') == IBV_WC_REM_ACCESS_ERR);
    }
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

TEST_CASE("A dialer tells its peer the traffic class that was asked for") {
  const uint8_t traffic_class = GENERATE(0, 106);
  Member member({.devices = {"rxe0"}, .traffic_class = traffic_class});
  CHECK(BarePeer(member).members_address.traffic_class == traffic_class);
}

}  // namespace
}  // namespace banyan::testing
