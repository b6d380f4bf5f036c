#include "server/shard_stripes.h"

#include <utility>

#include "server/shard_session.h"

namespace banyan::server {

ShardStripes::ShardStripes(ShardSession& session, net::Engine& engine)
    : net::StripeClient(engine, net::Purpose::kRound),
      session_(session),
      replicated_(session.replicated_),
      courier_(session.courier_),
      work_{engine.pool(), engine.encoder(), engine.budget(),
            [this](net::Frame result) { result_ = std::move(result); }, engine.index()},
      aggregator_(replicated_.replica(), session.trees_, session.options_.deterministic(), work_,
                  *this) {}

net::Frame ShardStripes::LendHome(net::Frame frame) const {
  return engine().LendTo(engine().all().home(), std::move(frame));
}

absl::Status ShardStripes::OnTreeFrame(const net::TreeKey& key, net::Frame frame) {
  if (!session_.IsCurrent(key)) return absl::OkStatus();
  const uint32_t tree = session_.trees_.Number(key);
  switch (frame.header.type) {
    case net::FrameType::kUp:
      return aggregator_.OnUp(tree, std::move(frame));
    case net::FrameType::kEnd:
      return aggregator_.OnEnd(tree, frame);
    case net::FrameType::kStart:
      starting_ |= aggregator_.Awaits(frame.header.round);
      return courier_.ToHome(
          engine(), [this, start = LendHome(std::move(frame))] { return session_.Start(start); });
    default:
      return engine().is_home() ? session_.OnControlFrame(tree, std::move(frame))
                                : net::ProtocolError("a request came in the wrong stripe");
  }
}

// In a repair, results may be waiting, and every tree needs the terms ahead of them.
void ShardStripes::Start(const net::Frame& start, net::Participants participants) {
  if (aggregator_.Awaits(start.header.round)) {
    starting_ = false;
    aggregator_.Start(start.header.round, std::move(participants));
    for (const uint32_t tree : aggregator_.trees()) replicated_.results().ForgetSent(tree);
  }
  for (const uint32_t tree : aggregator_.trees()) engine().Submit(session_.trees_.Key(tree), start);
}

absl::StatusOr<absl::Time> ShardStripes::Advance(absl::Time /*now*/) {
  if (!halted_ && (engine().is_home() || !fetching_)) BANYAN_RETURN_IF_ERROR(aggregator_.Advance());
  return absl::InfiniteFuture();
}

absl::Status ShardStripes::Apply(net::Frame update) {
  const net::UpdateKind kind{update.header.kind};
  const bool of_chunk = kind == net::UpdateKind::kChunk || kind == net::UpdateKind::kAsk;
  if (!of_chunk || replicated_.replica().has_gpu()) {
    return courier_.ToHome(
        engine(), [this, update = LendHome(std::move(update))] { return session_.Apply(update); });
  }
  BANYAN_RETURN_IF_ERROR(replicated_.replica().ApplyToChunk(update, work_));
  std::optional<net::Frame> result = std::exchange(result_, std::nullopt);
  if (!replicated_.has_standby()) {
    if (result)
      Send(session_.trees_.TreeOf(replicated_.replica().schedule(), update.header.value),
           *std::move(result));
    return absl::OkStatus();
  }
  if (result) result = LendHome(*std::move(result));
  courier_.TellHome(
      engine(), [this, update = LendHome(std::move(update)), result = std::move(result)]() mutable {
        session_.Replicate(update, std::move(result));
      });
  return absl::OkStatus();
}

absl::Status ShardStripes::AfterUpdates(GpuOptimizer::Then then) {
  // Only a GPU, and the rows on the home engine, leave work behind an update.
  if (!engine().is_home() && !replicated_.replica().has_gpu()) return then();
  return courier_.ToHome(engine(), [this, then = std::move(then)]() mutable {
    return replicated_.replica().AfterUpdates([this, then = std::move(then)]() mutable {
      return courier_.To(engine(), std::move(then));
    });
  });
}

absl::Status ShardStripes::Finish(uint32_t tree, net::Frame finish) {
  return courier_.ToHome(engine(), [this, tree, finish = LendHome(std::move(finish))]() mutable {
    return session_.Finish(tree, std::move(finish));
  });
}

void ShardStripes::Send(uint32_t tree, net::Frame frame) {
  const net::TreeKey key = session_.trees_.Key(tree);
  if (frame.carries_tensor())
    replicated_.results().OnSent(tree, frame, engine().SentDown(key, frame.header.lane));
  engine().Submit(key, std::move(frame));
}

}  // namespace banyan::server
