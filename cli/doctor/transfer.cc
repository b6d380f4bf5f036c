#include <optional>

#include "base/status.h"
#include "cli/doctor/checks.h"
#include "net/transport/network_transport.h"

namespace banyan::doctor {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(10);

struct Receiver final : Transport::Observer {
  explicit Receiver(BufferPool& buffers) : pool(buffers) {}

  Payload Place(ConnectionId /*connection*/, const FrameHeader& header) override {
    return pool.Take(header.payload_bytes);
  }
  void OnFrame(ConnectionId /*connection*/, Frame frame) override {
    outcome = frame.payload.view() == expected ? absl::OkStatus()
                                               : absl::DataLossError("the chunk arrived damaged");
  }
  void OnBroken(ConnectionId /*connection*/, const absl::Status& cause) override {
    if (!outcome) outcome = cause;
  }

  BufferPool& pool;
  std::string expected;
  std::optional<absl::Status> outcome;
};

}  // namespace

absl::Status TryTransfer(const RdmaOptions* rdma) {
  BufferPool pool;
  Receiver receiver(pool);
  EventLoop loop;
  BANYAN_ASSIGN_OR_RETURN(
      const std::unique_ptr<NetworkTransport> transport,
      NetworkTransport::Listen(loop, pool, ClusterKey(ClusterKey::Nonce()), {"127.0.0.1"}, 0));
  transport->Observe(receiver);
  DialTarget target{.address = JoinHostPort("127.0.0.1", transport->port()), .rdma_only = true};
  if (rdma != nullptr) {
    BANYAN_ASSIGN_OR_RETURN(auto cards, RdmaNetwork::Open(loop, pool, *rdma));
    const RdmaNetwork::Listening card = cards->listening().front();
    target.rails = {{card.chosen.interface.ip, card.chosen.interface.ip, card.port}};
    transport->AddRdma(std::move(cards), RdmaNetwork::Peers::kOnThisHost);
  } else {
    target.local_name = transport->local_name();
  }
  const ConnectionId connection = transport->Dial(target, kPatience);
  if (transport->CarrierOf(connection).kind == Carrier::Kind::kTcp) {
    return absl::UnavailableError("no connection could be made");
  }
  while (receiver.expected.size() < 256 * kKiB) receiver.expected += ClusterKey::Nonce();
  transport->Send(connection, {{.type = FrameType::kDown}, {}, pool.Copy(receiver.expected)});
  const absl::Time deadline = MonotonicNow() + kPatience;
  loop.Run([&](absl::Time now) {
    transport->Flush();
    if (receiver.outcome || now >= deadline) loop.Stop();
    return deadline;
  });
  return receiver.outcome.value_or(absl::DeadlineExceededError("the chunk did not arrive"));
}

}  // namespace banyan::doctor
