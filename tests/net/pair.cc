#include "tests/net/pair.h"

#include <asio/io_context.hpp>

#include "absl/log/check.h"
#include "tests/support/certificates.h"

namespace banyan::testing {
namespace {

class Lent final : public memory::Storage {
 public:
  Lent(memory::Extent whole, std::function<void()> on_returned)
      : whole_(whole), on_returned_(std::move(on_returned)) {}

 private:
  void OnUnused() override {
    if (on_returned_) on_returned_();
    delete this;
  }
  bool disposable() const override { return false; }
  memory::Extent extent() override { return whole_; }

  memory::Extent whole_;
  std::function<void()> on_returned_;
};

}  // namespace

Pair::Pair(const Kind& kind, const std::string& acceptor_token) {
  const testing::Certificates files =
      kind.tls ? testing::MakeCertificates() : testing::Certificates();
  const auto tls = net::TlsFiles::Read(files.authority, files.certificate, files.key).value();
  const auto listen = [&](const std::string& token, Recorder& recorder) {
    auto transport =
        std::make_unique<net::NetworkTransport>(loop, pool, net::ClusterKey(token, tls));
    port = transport->Listen({"127.0.0.1"}).value();
    transport->Observe(recorder);
    if (!kind.rdma) return transport;
    std::unique_ptr<net::RdmaNetwork> cards =
        net::RdmaNetwork::Open(loop, pool, *kind.rdma).value();
    target.rails.clear();
    for (const net::RdmaNetwork::OpenPort& card : cards->ports())
      target.rails.push_back({card.chosen.port.name(), card.chosen.port.name()});
    transport->AddRdma(std::move(cards));
    return transport;
  };
  dialer = listen("secret", at_dialer);
  acceptor = listen(acceptor_token, at_acceptor);
  target.address = kind.shared_memory ? "127.0.0.1:0" : net::JoinHostPort("localhost", port);
  if (kind.shared_memory) target.local_name = acceptor->local_name();
  target.flows = kind.flows;
  target.rdma_only = kind.rdma.has_value();
}

bool Pair::RunUntil(const std::function<bool()>& step) {
  const absl::Time deadline = net::MonotonicNow() + kPatience;
  bool done = false;
  loop.io().restart();
  loop.Run([&](absl::Time now) {
    done = done || step();
    if (dialer) dialer->Flush();
    if (acceptor) acceptor->Flush();
    if (done || now > deadline) loop.Stop();
    return now + absl::Milliseconds(10);
  });
  return done;
}

size_t Pair::RunFor(absl::Duration time) {
  loop.io().restart();
  loop.Run([this, first = true](absl::Time /*now*/) mutable {
    if (std::exchange(first, false)) loop.Stop();
    return absl::InfiniteFuture();
  });
  loop.io().restart();
  return loop.io().run_for(absl::ToChronoNanoseconds(time));
}

memory::Payload Lend(void* data, size_t size, std::function<void()> on_returned,
                     const memory::GpuMemory* gpu, bool permanent) {
  const memory::Extent whole{
      static_cast<std::byte*>(data), size, memory::Extent::Owner::kCaller, gpu, nullptr, permanent};
  return {new Lent(whole, std::move(on_returned)), data, size};
}

}  // namespace banyan::testing
