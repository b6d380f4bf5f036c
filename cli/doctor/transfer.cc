#include <optional>

#include "base/status.h"
#include "cli/doctor/checks.h"
#include "net/transport/network_transport.h"

namespace banyan::doctor {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(10);

struct Receiver final : net::Transport::Observer {
  explicit Receiver(memory::BufferPool& buffers) : pool(buffers) {}

  memory::Payload Place(net::ConnectionId /*connection*/, const net::FrameHeader& header) override {
    return pool.Take(header.payload_bytes);
  }
  void OnFrame(net::ConnectionId /*connection*/, net::Frame frame) override {
    outcome = frame.payload.view() == expected ? absl::OkStatus()
                                               : absl::DataLossError("the chunk arrived damaged");
  }
  void OnBroken(net::ConnectionId /*connection*/, const absl::Status& cause) override {
    if (!outcome) outcome = cause;
  }

  memory::BufferPool& pool;
  std::string expected;
  std::optional<absl::Status> outcome;
};

}  // namespace

absl::Status TryTransfer(const net::RdmaOptions* rdma) {
  memory::BufferPool pool;
  Receiver receiver(pool);
  net::EventLoop loop;
  net::NetworkTransport transport(loop, pool, net::ClusterKey(net::ClusterKey::Nonce()));
  BANYAN_ASSIGN_OR_RETURN(const uint16_t port, transport.Listen({"127.0.0.1"}));
  transport.Observe(receiver);
  net::DialTarget target{.address = net::JoinHostPort("127.0.0.1", port), .rdma_only = true};
  if (rdma != nullptr) {
    BANYAN_ASSIGN_OR_RETURN(auto cards, net::RdmaNetwork::Open(loop, pool, *rdma));
    const std::string name = cards->ports().front().chosen.port.name();
    target.rails = {{name, name}};
    transport.AddRdma(std::move(cards));
  } else {
    target.local_name = transport.local_name();
  }
  const net::ConnectionId connection = transport.Dial(target, kPatience);
  if (transport.CarrierOf(connection).kind == net::Carrier::Kind::kTcp) {
    return absl::UnavailableError("no connection could be made");
  }
  while (receiver.expected.size() < 256 * kKiB) receiver.expected += net::ClusterKey::Nonce();
  transport.Send(connection, {{.type = net::FrameType::kDown}, {}, pool.Copy(receiver.expected)});
  const absl::Time deadline = net::MonotonicNow() + kPatience;
  loop.Run([&](absl::Time now) {
    transport.Flush();
    if (receiver.outcome || now >= deadline) loop.Stop();
    return deadline;
  });
  return receiver.outcome.value_or(absl::DeadlineExceededError("the chunk did not arrive"));
}

}  // namespace banyan::doctor
