#include "collective/lead.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/sum.h"
#include "net/wire/bytes.h"

namespace banyan::collective {
namespace {

// Collectives that follow each other within kLongestPause share a grant, for up to kLongestStand.
constexpr absl::Duration kLongestPause = absl::Milliseconds(2);
constexpr absl::Duration kLongestStand = absl::Milliseconds(20);

net::Closure Violation(std::string_view what) {
  return net::Closure::For(net::ProtocolError(what));
}

}  // namespace

void Lead::OnTrees(const proto::GroupOrder::Trees& trees) {
  epoch_ = {.planned_bytes = trees.planned_bytes(), .needs_grant = trees.needs_grant()};
}

std::optional<net::Closure> Lead::OnMessage(uint32_t place, const net::Frame& frame) {
  const uint64_t number = frame.header.position;
  const net::IndexSet sender = net::IndexSet::Of(place);
  switch (static_cast<Message>(frame.header.kind)) {
    case Message::kCall:
      return OnCall(place, number, frame.payload);
    case Message::kMoved: {
      const auto pending = epoch_.pending.find(number);
      if (pending == epoch_.pending.end() || epoch_.moving == 0) break;
      pending->second.moved.Add(sender);
      if (pending->second.moved.size() < ranks_.size()) return std::nullopt;
      --epoch_.moving;
      Conclude(number, {});
      return std::nullopt;
    }
    case Message::kLeave:
      if (!epoch_.leaver) outlet_.Announce(Message::kLeaving, number, {}, {});
      epoch_.leaver = epoch_.leaver.value_or(place);
      return std::nullopt;
    case Message::kFlushed:
      if (!epoch_.leaver) break;
      epoch_.flushed.Add(sender);
      if (epoch_.flushed.size() < ranks_.size()) return std::nullopt;
      return net::Closure::Departed(absl::StrCat(
          "rank ", ranks_[*epoch_.leaver], " has closed the group, or its program has ended"));
    case Message::kAdvanced:
      outlet_.Announce(Message::kAdvanced, 0, {}, {});
      return std::nullopt;
    case Message::kInquire:
      outlet_.Announce(Message::kAnswer, number, pool_.Copy(Diagnose(number)), sender);
      return std::nullopt;
    default:
      break;
  }
  return Violation("a rank speaks out of turn");
}

std::optional<net::Closure> Lead::OnCall(uint32_t place, uint64_t number,
                                         const memory::Payload& payload) {
  if (const Result& result = results_[number % kWindow]; result.number == number) {
    outlet_.Announce(Message::kResult, number, result.vector, net::IndexSet::Of(place));
    return std::nullopt;
  }
  std::string_view bytes = payload.view();
  Signature signature;
  if (!net::TakeBytes(bytes, signature)) return Violation("a call is cut short");
  Pending& pending = epoch_.pending.try_emplace(number, signature, place).first->second;
  if (pending.called.Contains(place) || epoch_.pending.size() > kWindow)
    return Violation("a call is out of turn");
  if (signature != pending.signature) {
    std::array sides = {std::pair(ranks_[pending.first], pending.signature.Describe()),
                        std::pair(ranks_[place], signature.Describe())};
    std::ranges::sort(sides);
    return net::Closure{
        net::Closure::Reason::kFailed,
        absl::StrCat("the ranks disagree on the group's collective ", number + 1, ": rank ",
                     sides[0].first, " has called ", sides[0].second, ", and rank ", sides[1].first,
                     " has called ", sides[1].second)};
  }
  pending.called.Add(place);
  const bool small = signature.IsSmall(ranks_.size());
  if (small) {
    pending.given.resize(ranks_.size());
    pending.given[place] = payload.Slice(sizeof signature, bytes.size());
  }
  if (pending.called.size() < ranks_.size()) return std::nullopt;
  if (!small) {
    epoch_.due.push_back(number);
    return std::nullopt;
  }
  absl::StatusOr<memory::Payload> vector = Combine(pending);
  if (!vector.ok()) return net::Closure::For(vector.status());
  Conclude(number, *std::move(vector));
  return std::nullopt;
}

// The signature is the lead's own too, and so has been checked.
absl::StatusOr<memory::Payload> Lead::Combine(const Pending& pending) const {
  const Signature& signature = pending.signature;
  uint64_t total = 0;
  for (const memory::Payload& each : pending.given)
    total += std::min(each.size(), signature.bytes + 1);
  if (signature.reduces() ? std::ranges::count(pending.given, signature.bytes,
                                               &memory::Payload::size) < std::ssize(pending.given)
                          : total != signature.bytes) {
    return net::ProtocolError("a call has the wrong number of bytes");
  }
  if (signature.bytes == 0) return memory::Payload();
  memory::Payload vector = pool_.Take(signature.bytes);
  if (!signature.reduces()) {
    auto* out = reinterpret_cast<char*>(vector.data());
    for (const memory::Payload& each : pending.given) out = std::ranges::copy(each.view(), out).out;
    return vector;
  }
  std::vector<kernels::Term> terms;
  terms.reserve(pending.given.size());
  for (const memory::Payload& each : pending.given) terms.push_back({each.data(), 1});
  kernels::Fold(net::FoldingOf(signature.reduction), signature.type, terms, vector.data(),
                signature.bytes / kernels::ElementSize(signature.type),
                signature.reduction == net::Reduction::kMean ? ranks_.size() : 1);
  return vector;
}

void Lead::Conclude(uint64_t number, memory::Payload vector) {
  epoch_.pending.erase(number);
  results_[number % kWindow] = {number, vector};
  outlet_.Announce(Message::kResult, number, std::move(vector), {});
}

void Lead::OnShare(const proto::GroupOrder::Share& share, absl::Time now) {
  if (epoch_.grant == Grant::kNone) return;
  if (std::exchange(epoch_.grant, Grant::kHeld) == Grant::kAsked) epoch_.granted_at = now;
  std::string bytes;
  net::AppendBytes(bytes, Share{share.both_ways(), share.down_only(), share.up_only()});
  outlet_.Announce(Message::kShare, 0, pool_.Copy(bytes), {});
}

// The scheduler may answer with new trees, so it is asked only while nothing moves.
bool Lead::MayGo(uint64_t bytes, bool has_scheduler, absl::Time now) {
  const bool has_trees = epoch_.planned_bytes > 0;
  if (!has_scheduler) return has_trees;
  if (epoch_.grant == Grant::kAsked) return false;
  const bool suits = bytes <= epoch_.planned_bytes;
  if (epoch_.moving > 0) return suits && (epoch_.grant == Grant::kHeld || !epoch_.needs_grant);
  if (suits && (!epoch_.needs_grant ||
                (epoch_.grant == Grant::kHeld && now < epoch_.granted_at + kLongestStand))) {
    return true;
  }
  epoch_.grant = Grant::kAsked;
  proto::GroupRequest request;
  request.set_reserve(bytes);
  outlet_.Request(std::move(request));
  return false;
}

absl::Time Lead::Advance(bool has_scheduler, absl::Time now) {
  while (!epoch_.due.empty() &&
         MayGo(epoch_.pending.at(epoch_.due.front()).signature.bytes, has_scheduler, now)) {
    outlet_.Announce(Message::kGo, epoch_.due.front(), {}, {});
    epoch_.due.pop_front();
    ++epoch_.moving;
  }
  if (epoch_.grant != Grant::kHeld || epoch_.moving > 0) {
    epoch_.idle_since.reset();
    return absl::InfiniteFuture();
  }
  epoch_.idle_since = epoch_.idle_since.value_or(now);
  if (now < *epoch_.idle_since + kLongestPause) return *epoch_.idle_since + kLongestPause;
  epoch_.grant = Grant::kNone;
  proto::GroupRequest request;
  request.set_release(true);
  outlet_.Request(std::move(request));
  return absl::InfiniteFuture();
}

std::string Lead::Diagnose(uint64_t number) const {
  const auto pending = epoch_.pending.find(number);
  if (pending == epoch_.pending.end() || std::ranges::count(epoch_.due, number) > 0) return "";
  const bool all_called = pending->second.called.size() == ranks_.size();
  net::IndexSet behind;
  for (uint32_t place = 0; place < ranks_.size(); ++place) {
    if (!(all_called ? pending->second.moved : pending->second.called).Contains(place))
      behind.Add(ranks_[place]);
  }
  return absl::StrCat(behind.Describe("rank"), behind.size() == 1 ? " has not " : " have not ",
                      all_called ? "got all of it" : "called it");
}

}  // namespace banyan::collective
