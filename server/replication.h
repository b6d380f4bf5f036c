// ReplicationSender and ReplicationReceiver are the ends of the transfer that keeps a standby's
// Replica equal to its shard's. The shard sends its whole state and then every update, and the
// standby says how many it has applied. The transfer outlasts the job's plans.
#pragma once

#include <functional>
#include <memory>

#include "memory/ring_queue.h"
#include "net/engine/engine.h"
#include "server/replica.h"

namespace banyan::server {

class ReplicationEnd : private net::TransferClient {
 public:
  using OnClosed = std::function<void(const net::TreeKey&, const net::Closure&)>;

  const net::TreeKey& stream() const { return stream_; }
  // Once the stream breaks, a shard holds its results back until the scheduler drops the standby.
  bool broken() const { return broken_; }

 protected:
  ReplicationEnd(net::Engine& engine, const net::TreeKey& stream, OnClosed on_closed)
      : net::TransferClient(engine, net::Purpose::kReplication),
        engine_(engine),
        stream_(stream),
        on_closed_(std::move(on_closed)) {}
  ~ReplicationEnd() { engine_.Abandon(stream_.transfer); }

  net::Engine& engine() const { return engine_; }

 private:
  std::optional<net::Closure> OnTreeOpened(const net::TreePart& part) final;
  void OnTreeClosed(const net::TreeKey& tree, const net::Closure& closure) final;

  net::Engine& engine_;
  const net::TreeKey stream_;
  const OnClosed on_closed_;
  bool broken_ = false;
};

class ReplicationSender final : public ReplicationEnd {
 public:
  // `on_copied` runs once the standby has first applied all that has been sent.
  ReplicationSender(net::Engine& engine, const net::TreeKey& stream, OnClosed on_closed,
                    std::function<void()> on_copied)
      : ReplicationEnd(engine, stream, std::move(on_closed)), on_copied_(std::move(on_copied)) {}

  void Send(net::Frame update);

  uint64_t sent() const { return sent_; }
  uint64_t applied() const { return applied_; }
  bool copying() const { return on_copied_ != nullptr; }

 private:
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;

  std::function<void()> on_copied_;
  uint64_t sent_ = 0;
  uint64_t applied_ = 0;
};

class ReplicationReceiver final : public ReplicationEnd {
 public:
  // The replica must outlive the receiver. `on_whole` runs once the replica has the whole state.
  ReplicationReceiver(net::Engine& engine, const net::TreeKey& stream, OnClosed on_closed,
                      Replica& replica, std::function<void()> on_whole)
      : ReplicationEnd(engine, stream, std::move(on_closed)),
        replica_(replica),
        on_whole_(std::move(on_whole)) {}

  bool has_arrivals() const { return !arrivals_.empty(); }
  // Applies the updates that wait, until the turn's budget is spent.
  absl::Status ApplyArrivals();
  // Tells the shard how many updates have taken effect.
  void Acknowledge();

 private:
  absl::Status OnTreeFrame(const net::TreeKey& tree, net::Frame frame) override;
  absl::Status Apply(const net::Frame& update);

  Replica& replica_;
  const std::function<void()> on_whole_;
  // Updates wait here for a turn, since a few bytes may stand for a whole chunk's step.
  memory::RingQueue<net::Frame> arrivals_;
  uint64_t arrived_bytes_ = 0;
  // A GPU may finish an update after this object is gone.
  const std::shared_ptr<uint64_t> applied_ = std::make_shared<uint64_t>();
  uint64_t acknowledged_ = 0;
};

}  // namespace banyan::server
