#include "net/probe/burst.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "net/probe/limits.h"
#include "net/wire/bytes.h"
#include "net/wire/tree_part.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kMaxWaitToGo = absl::Seconds(1);

constexpr uint64_t kFirstWindow = 96 * kKiB;
constexpr uint64_t kMaxWindow = 32 * kMiB;
constexpr uint64_t kFramesInWindow = 12;
constexpr uint64_t kMaxFrameBytes = 224 * kKiB;
// A window that the sender finds covers this time, which is enough to ride out a late wake-up.
constexpr absl::Duration kQueueTime = absl::Milliseconds(5);

// Shapers, TCP's start and other senders' starts distort this first part of a burst.
constexpr double kSkipped = 0.25;
constexpr auto kSkippedBytes = static_cast<uint64_t>(kMaxBurstBytes * kSkipped);
constexpr size_t kMinArrivals = 5;
constexpr double kAgreement = 0.12;
// On a longer path, a burst ends before TCP has got up to speed.
constexpr absl::Duration kMaxRoundTrip = absl::Milliseconds(3);
// The two threads may have been the limit if together they were busy for this part of the time, or
// late for the second.
constexpr double kTooBusy = 0.8;
constexpr double kTooLate = 0.3;

struct AckBody {
  int64_t now_ns = 0;
  int64_t busy_ns = 0;
  int64_t late_ns = 0;
};

// Fits a line to the bytes that had come by each time, so that no single late turn decides.
Rate Slope(const std::map<absl::Duration, uint64_t>& arrivals) {
  double count = 0;
  double bytes = 0;
  double sum_t = 0;
  double sum_b = 0;
  double sum_tt = 0;
  double sum_tb = 0;
  for (const auto& [at, arrived] : arrivals) {
    const double seconds = absl::ToDoubleSeconds(at - arrivals.begin()->first);
    bytes += static_cast<double>(arrived);
    ++count;
    sum_t += seconds;
    sum_b += bytes;
    sum_tt += seconds * seconds;
    sum_tb += seconds * bytes;
  }
  if (count < kMinArrivals) return {};
  return Rate::OfPayload((count * sum_tb - sum_t * sum_b) / (count * sum_tt - sum_t * sum_t),
                         absl::Seconds(1));
}

}  // namespace

BurstSender::BurstSender(Transport& transport, memory::BufferPool& pool, const proto::Probe& order,
                         Answer answer, absl::Time now)
    : transport_(transport),
      ticket_(order.ticket()),
      duration_(std::min(absl::Microseconds(order.burst().duration_us()), kMaxBurst)),
      finds_window_(order.burst().window_bytes() == 0),
      answer_(std::move(answer)),
      window_(std::clamp(order.burst().window_bytes(), kFirstWindow, kMaxWindow)),
      zeros_(pool.Take(kMaxFrameBytes)),
      stage_ends_at_(now + kMaxBurstDial) {
  std::memset(zeros_.data(), 0, zeros_.size());
  const std::optional<DialTarget> target = DecodeTarget(order.burst().target());
  if (!target) return;
  const std::vector<Rail>& rails = target->tcp_rails;
  for (size_t flow = 0; flow < std::max<size_t>(target->flows, rails.size()); ++flow) {
    DialTarget own{.address = target->address, .why_tcp = target->why_tcp};
    own.spare_rails = target->spare_rails;
    if (!target->rails.empty()) own.rails = {target->rails[flow % target->rails.size()]};
    if (!rails.empty()) own.tcp_rails = {rails[flow % rails.size()]};
    Path& path = paths_.emplace_back(transport_.Dial(own, 2 * kMaxBurstDial));
    transport_.Send(path.connection, {{.type = FrameType::kBurst}});
  }
}

BurstSender::~BurstSender() {
  for (const Path& path : paths_) transport_.Abort(path.connection);
}

void BurstSender::OnAck(ConnectionId connection, const Frame& ack) {
  const auto path = std::ranges::find(paths_, connection, &Path::connection);
  std::string_view bytes = ack.payload.view();
  AckBody body;
  if (path == paths_.end() || !TakeBytes(bytes, body)) return;
  if (!std::exchange(path->answered, true)) return;
  uint64_t arrived = 0;
  for (uint32_t count = 0; count < ack.header.value && !path->under_way.empty(); ++count)
    arrived += path->under_way.Pop().bytes;
  acknowledged_bytes_ += arrived;
  if (stage_ != Stage::kSending) return;
  if (counts_since_) arrivals_[absl::Nanoseconds(body.now_ns)] += arrived;
  peer_after_ = {absl::Nanoseconds(body.busy_ns), absl::Nanoseconds(body.late_ns)};
  if (!peer_before_) peer_before_ = peer_after_;
}

Carrier BurstSender::carrier() const {
  return transport_.CarrierOf(std::ranges::find(paths_, true, &Path::answered)->connection);
}

void BurstSender::Go(uint64_t ticket, absl::Time now) {
  if (ticket != ticket_ || stage_ != Stage::kReady) return;
  stage_ = Stage::kSending;
  stage_ends_at_ = now + duration_;
  grow_at_ = now + kQueueTime;
  own_before_ = transport_.load();
}

std::optional<absl::Time> BurstSender::Advance(absl::Time now) {
  if (stage_ == Stage::kDialing) {
    if (now < stage_ends_at_ && !std::ranges::all_of(paths_, &Path::answered))
      return stage_ends_at_;
    proto::Probed answer;
    answer.set_ticket(ticket_);
    answer.set_ready(std::ranges::any_of(paths_, &Path::answered));
    answer_(answer);
    if (!answer.ready()) return std::nullopt;
    stage_ = Stage::kReady;
    stage_ends_at_ = now + kMaxWaitToGo;
  }
  if (stage_ == Stage::kReady)
    return now < stage_ends_at_ ? std::optional(stage_ends_at_) : std::nullopt;
  if (stage_ == Stage::kSending) {
    const absl::Time began_at = stage_ends_at_ - duration_;
    const absl::Time counts_at = began_at + duration_ * kSkipped;
    if (!counts_since_ && (now >= counts_at || acknowledged_bytes_ >= kSkippedBytes))
      counts_since_ = now;
    if (now < stage_ends_at_ && sent_bytes_ < kMaxBurstBytes) {
      GrowWindow(now);
      Fill(now);
      return counts_since_ ? stage_ends_at_ : counts_at;
    }
    elapsed_ = now - began_at;
    counted_for_ = now - counts_since_.value_or(now);
    own_after_ = transport_.load();
    stage_ = Stage::kDraining;
    stage_ends_at_ = now + kMaxBurstDrain;
  }
  // What is still queued on the way would count against the next step, or the next round.
  if (acknowledged_bytes_ < sent_bytes_ && now < stage_ends_at_) return stage_ends_at_;
  answer_(Result());
  return std::nullopt;
}

void BurstSender::GrowWindow(absl::Time now) {
  if (!finds_window_ || now < grow_at_) return;
  grow_at_ = now + kQueueTime;
  absl::Duration waited;
  for (const Path& path : paths_) {
    if (!path.under_way.empty()) waited = std::max(waited, now - path.under_way.front().at);
  }
  if (waited < kQueueTime)
    window_ = std::min(window_ * (waited < kQueueTime / 4 ? 4 : 2), kMaxWindow);
}

void BurstSender::Fill(absl::Time now) {
  const uint64_t bytes = std::min(window_ / kFramesInWindow, kMaxFrameBytes);
  while (sent_bytes_ - acknowledged_bytes_ + bytes <= window_ && sent_bytes_ < kMaxBurstBytes) {
    Path& path = *std::ranges::min_element(paths_, {}, [](const Path& each) {
      return each.answered ? each.under_way.size() : SIZE_MAX;
    });
    path.under_way.Push({now, bytes});
    sent_bytes_ += bytes;
    transport_.Send(path.connection, {{.type = FrameType::kBurst}, {}, zeros_.Slice(0, bytes)});
  }
}

proto::Probed BurstSender::Result() const {
  const ThreadLoad peer_before = peer_before_.value_or(peer_after_);
  const auto both = [&](absl::Duration ThreadLoad::* total) {
    return own_after_.*total - own_before_.*total + peer_after_.*total - peer_before.*total;
  };
  proto::Probed result;
  result.set_ticket(ticket_);
  // Bursts that share a queue take turns in it. Only their means then add up to the link's rate.
  uint64_t counted = 0;
  for (const auto& [at, arrived] : arrivals_) counted += arrived;
  if (counted > 0 && counted_for_ > absl::ZeroDuration()) {
    const Rate mean = Rate::OfPayload(static_cast<double>(counted), counted_for_);
    const Rate slope = Slope(arrivals_);
    result.set_rate_bps((std::abs(slope / mean - 1) < kAgreement ? slope : mean).bits_per_second());
  }
  const bool far = std::ranges::all_of(paths_, [&](const Path& path) {
    return !path.answered || transport_.CarrierOf(path.connection).round_trip > kMaxRoundTrip;
  });
  result.set_busy(far || both(&ThreadLoad::busy) > elapsed_ * kTooBusy ||
                  both(&ThreadLoad::late) > elapsed_ * kTooLate);
  return result;
}

void BurstReceiver::Advance(absl::Time now) {
  if (unanswered_.empty()) return;
  const ThreadLoad load = transport_.load();
  const AckBody body{absl::ToUnixNanos(now), absl::ToInt64Nanoseconds(load.busy),
                     absl::ToInt64Nanoseconds(load.late)};
  const memory::Payload payload = pool_.Copy({reinterpret_cast<const char*>(&body), sizeof body});
  for (const auto& [connection, count] : std::exchange(unanswered_, {}))
    transport_.Send(connection, {{.type = FrameType::kBurstAck, .value = count}, {}, payload});
}

}  // namespace banyan::net
