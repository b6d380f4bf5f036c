// A multicast's datagram as anybody may send it, and the messages that set a multicast up and
// repair it.

#include "net/multicast/receiver.h"
#include "net/multicast/route.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {
namespace {

constexpr std::string_view kPayload = "the only payload that was ever signed";

net::Seal MakeSeal() { return {net::ClusterKey("token"), "salt"}; }

net::MulticastRoute SomeRoute() {
  return {{{7, 1, {{2, net::IndexSet::Of(0)}, {9, net::IndexSet::Of(1)}}}}, net::IndexSet::Of(0)};
}

bool FeedDatagram(std::string_view datagram) {
  memory::BufferPool pool;
  net::MulticastUsage usage;
  net::MulticastReceiver receiver(MakeSeal(), 0, kMiB, pool, usage);
  receiver.OnDatagram(datagram);
  const bool accepted = receiver.Peek() != nullptr;
  Require(!accepted || receiver.Take().payload.view() == kPayload);
  receiver.Advance(absl::UnixEpoch());
  return accepted;
}

}  // namespace

std::vector<std::string> Seeds() {
  net::Seal seal = MakeSeal();
  memory::BufferPool pool;
  const net::Frame frame{{.type = net::FrameType::kDown}, {}, pool.Copy(kPayload)};
  const net::SealedHeader sealed = seal.Sign(0, frame.WireHeader(), kPayload);
  std::string datagram = SomeRoute().HeaderFor(net::IndexSet::Of(0));
  net::MulticastPiece::AppendHeader(datagram, seal.id(), 0);
  datagram.append(reinterpret_cast<const char*>(&sealed), sizeof sealed).append(kPayload);
  net::Receipt receipt{.taken = 10, .seen = 5000};
  receipt.gaps.Add({100, 2000}, net::IndexSet::Of(0));
  receipt.gaps.Add({1500, 3000}, net::IndexSet::Of(4));
  return {datagram, SomeRoute().Encode(), receipt.Encode()};
}

bool Feed(std::string_view input) {
  const absl::StatusOr<net::MulticastRoute> route = net::MulticastRoute::Decode(input);
  if (route.ok()) Require(route->HeaderFor(route->receivers).size() >= kRouteStartBytes);
  const absl::StatusOr<net::Receipt> receipt = net::Receipt::Decode(input);
  if (receipt.ok()) Require(net::Receipt::Decode(receipt->Encode()).ok());
  return FeedDatagram(input) || route.ok() || receipt.ok();
}

}  // namespace banyan::fuzz
