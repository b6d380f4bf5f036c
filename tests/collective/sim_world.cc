#include "tests/collective/sim_world.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "absl/log/check.h"
#include "base/random.h"
#include "kernels/sum.h"

namespace banyan::sim {
namespace {

using collective::Kind;
using kernels::ElementType;

// Inputs are so small that every order of reducing them is exact, in every type. Only a mean of
// narrow integers gets their whole range, so that its sum does not fit them.
int64_t InputOf(const Planned& call, size_t index, uint32_t place, uint64_t element) {
  const uint64_t bits = RandomBits(index * 64 + place, element);
  if (call.type == ElementType::kBool) return static_cast<int64_t>(bits % 2);
  const bool is_signed = call.type != ElementType::kUInt8;
  if (call.reduction == net::Reduction::kMean && !kernels::IsFloating(call.type) &&
      call.type != ElementType::kInt64) {
    const size_t spare_bits = 64 - 8 * kernels::ElementSize(call.type);
    return is_signed ? static_cast<int64_t>(bits) >> spare_bits
                     : static_cast<int64_t>(bits >> spare_bits);
  }
  if (call.reduction == net::Reduction::kProduct)
    return bits % 16 == 0 && place < 4 ? 2 : (is_signed && bits % 2 == 0 ? -1 : 1);
  return static_cast<int64_t>(bits % 13) - (is_signed ? 6 : 0);
}

int64_t Combined(net::Reduction reduction, int64_t a, int64_t b) {
  switch (reduction) {
    case net::Reduction::kMin:
      return std::min(a, b);
    case net::Reduction::kMax:
      return std::max(a, b);
    case net::Reduction::kProduct:
      return a * b;
    case net::Reduction::kAnd:
      return a & b;
    case net::Reduction::kOr:
      return a | b;
    case net::Reduction::kXor:
      return a ^ b;
    default:
      return a + b;
  }
}

void StoreAs(ElementType type, int64_t value, uint32_t divisor, std::byte* out) {
  if (kernels::IsComputable(type)) {
    const float quotient = static_cast<float>(value) / static_cast<float>(divisor);
    return kernels::Narrow(&quotient, type, out, 1);
  }
  const double real = static_cast<double>(value) / divisor;
  const int64_t whole = type == ElementType::kBool ? int64_t{value != 0} : value / divisor;
  std::memcpy(out, type == ElementType::kFloat64 ? static_cast<const void*>(&real) : &whole,
              kernels::ElementSize(type));
}

std::vector<uint64_t> BoundsOf(const Planned& call, size_t ranks) {
  std::vector<uint64_t> bounds = {0};
  for (size_t place = 0; place < ranks; ++place)
    bounds.push_back(bounds.back() +
                     (call.counts.empty() ? call.elements / ranks : call.counts[place]));
  return bounds;
}

// It checks the elements from `first` to `end` of the whole vector.
bool HasResult(const Planned& call, size_t index, size_t ranks, uint64_t first, uint64_t end,
               const std::byte* values) {
  const std::vector<uint64_t> bounds = BoundsOf(call, ranks);
  const size_t size = kernels::ElementSize(call.type);
  for (uint64_t element = first; element < end; ++element, values += size) {
    const uint32_t owner = call.kind == Kind::kAllGather
                               ? std::ranges::upper_bound(bounds, element) - bounds.begin() - 1
                               : call.root;
    int64_t due = InputOf(call, index, owner, element);
    for (uint32_t place = 1; place < ranks && call.reduction != net::Reduction::kNone; ++place)
      due = Combined(call.reduction, due, InputOf(call, index, place, element));
    std::array<std::byte, 8> bytes{};
    StoreAs(call.type, due, call.reduction == net::Reduction::kMean ? ranks : 1, bytes.data());
    if (std::memcmp(bytes.data(), values, size) != 0) return false;
  }
  return true;
}

Planned RandomCall(std::mt19937_64& random, size_t group, size_t ranks) {
  Planned call{.group = group,
               .kind = static_cast<Kind>(random() % 5),
               .type = static_cast<ElementType>(random() % kernels::kElementTypes),
               .in_place = random() % 2 == 0};
  if (call.kind == Kind::kBarrier) return call;
  const uint64_t bytes =
      std::to_array<uint64_t>({0, 64, 8 * kKiB, 96 * kKiB, 192 * kKiB})[random() % 5];
  call.elements = (bytes / 2 + random() % (bytes / 2 + 1)) / kernels::ElementSize(call.type);
  if (call.kind == Kind::kBroadcast) call.root = random() % ranks;
  if (call.kind == Kind::kAllReduce || call.kind == Kind::kReduceScatter) {
    call.reduction =
        static_cast<net::Reduction>(1 + random() % (kernels::IsFloating(call.type) ? 5 : 8));
    // Means of float16 are rounded on their way, and booleans have none.
    if (call.reduction == net::Reduction::kMean &&
        (call.type == ElementType::kFloat16 || call.type == ElementType::kBool)) {
      call.reduction = net::Reduction::kSum;
    }
  }
  if (call.kind != Kind::kAllGather && call.kind != Kind::kReduceScatter) return call;
  call.elements -= call.elements % ranks;
  if (random() % 2 == 0) return call;
  for (size_t place = 0; place < ranks; ++place)
    call.counts.push_back(random() % 3 == 0 ? 0 : random() % (3 * call.elements / ranks + 1));
  call.elements = std::reduce(call.counts.begin(), call.counts.end());
  return call;
}

}  // namespace

WorldScript RandomWorld(uint64_t seed) {
  std::mt19937_64 random(seed);
  WorldScript script{.overlap = 1 + random() % 6, .deterministic = random() % 8 == 0};
  std::vector<Rank> ranks(2 + random() % 7);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    script.nodes.push_back(absl::StrCat("w", random() % 8));
  script.groups = {ranks};
  for (size_t more = random() % 4; more > 0; --more) {
    for (Rank& rank : ranks) std::swap(rank, ranks[random() % ranks.size()]);
    script.groups.emplace_back(ranks.begin(), ranks.begin() + 1 + random() % ranks.size());
  }
  for (int count = 0; count < 24; ++count) {
    const size_t group = random() % script.groups.size();
    script.calls.push_back(RandomCall(random, group, script.groups[group].size()));
  }
  return script;
}

SimWorld::SimWorld(Cluster& cluster, WorldScript script)
    : cluster_(cluster), script_(std::move(script)), ranks_(script_.nodes.size()) {
  for (SimRank& rank : ranks_) rank.calls = script_.calls;
}

SimWorld::~SimWorld() { *alive_ = false; }

std::optional<uint32_t> SimWorld::PlaceOf(Rank rank, size_t group) const {
  const std::vector<Rank>& ranks = script_.groups[group];
  const auto found = std::ranges::find(ranks, rank);
  return found == ranks.end() ? std::nullopt : std::optional<uint32_t>(found - ranks.begin());
}

JobId SimWorld::IdOf(size_t group) const {
  return collective::RankMember::GroupId(0, script_.groups[group], group);
}

void SimWorld::Start() {
  net::JobOptions options = OptionsFor(size(), 1);
  if (script_.deterministic) Set(options, "deterministic", "true");
  for (Rank rank = 0; rank < size(); ++rank) {
    proto::Registration registration;
    registration.set_job("world");
    registration.set_rank(rank);
    registration.set_timeout_ms(absl::ToInt64Milliseconds(script_.timeout));
    *registration.mutable_options() = options.ToProto();
    SimRank& own = ranks_[rank];
    own.process = &cluster_.Add(script_.nodes[rank], [&](net::MemberContext context) {
      auto member = std::make_unique<collective::RankMember>(std::move(context), registration,
                                                             [](const absl::Status& /*joined*/) {});
      own.member = member.get();
      return member;
    });
    own.process->Run([this, rank, &own] {
      for (size_t group = 0; group < script_.groups.size(); ++group) {
        const std::optional<uint32_t> place = PlaceOf(rank, group);
        if (!place) continue;
        own.member->Open({IdOf(group), script_.groups[group], *place, script_.timeout});
        ++open_groups_;
      }
      Continue(rank);
    });
  }
}

void SimWorld::Continue(Rank rank) {
  SimRank& own = ranks_[rank];
  while (own.next < own.calls.size() && own.under_way < script_.overlap) {
    const size_t index = own.next++;
    if (const auto place = PlaceOf(rank, own.calls[index].group)) Make(rank, index, *place);
  }
}

void SimWorld::Make(Rank rank, size_t index, uint32_t place) {
  SimRank& own = ranks_[rank];
  const Planned& call = own.calls[index];
  const size_t ranks = script_.groups[call.group].size();
  const size_t size = kernels::ElementSize(call.type);
  const bool gathers = call.kind == Kind::kAllGather;
  const bool scatters = call.kind == Kind::kReduceScatter;
  const std::vector<uint64_t> bounds = BoundsOf(call, ranks);
  const uint64_t first = bounds[place];
  const uint64_t end = bounds[place + 1];
  Made& made = own.made[index];
  made.whole.assign(call.elements * size / 8 + 1, ~uint64_t{0});
  made.part.assign((end - first) * size / 8 + 1, ~uint64_t{0});
  const auto whole = std::as_writable_bytes(std::span(made.whole)).first(call.elements * size);
  const auto part =
      (call.in_place ? whole.subspan(first * size) : std::as_writable_bytes(std::span(made.part)))
          .first((end - first) * size);
  const std::span<std::byte> input = gathers ? part : whole;
  const std::span<std::byte> output = scatters ? part : whole;
  for (uint64_t at = 0; at < input.size() / size; ++at)
    StoreAs(call.type, InputOf(call, index, place, at + (gathers ? first : 0)), 1,
            &input[at * size]);
  absl::StatusOr<collective::Call> checked = collective::Call::Check(
      {call.kind, call.type, "", call.reduction, call.root, input, output, call.counts}, place,
      ranks, kernels::Codec::kDense);
  CHECK_OK(checked);
  ++started_;
  ++own.under_way;
  own.member->Start(
      IdOf(call.group), *std::move(checked), nullptr,
      [=, this, &own, &call, &made, alive = alive_](const absl::Status& outcome) {
        if (!*alive || own.process->exited()) return;
        made.outcome = outcome;
        made.right = outcome.ok() && HasResult(call, index, ranks, scatters ? first : 0,
                                               scatters ? end : call.elements, output.data());
        // The memory is the caller's again, so a later read of it must show.
        std::ranges::fill(made.whole, 0x5555555555555555);
        std::ranges::fill(made.part, 0x5555555555555555);
        ++finished_;
        cluster_.timeline.After(absl::Microseconds(cluster_.timeline.Below(300)), [=, this, &own] {
          own.process->Run([=, this, &own] {
            --own.under_way;
            Continue(rank);
          });
        });
      });
}

void SimWorld::Close(Rank rank) {
  ranks_[rank].process->Run([this, rank] {
    for (size_t group = 0; group < script_.groups.size(); ++group) {
      if (!PlaceOf(rank, group)) continue;
      ranks_[rank].member->Close(IdOf(group), [this, alive = alive_](const absl::Status& /*ok*/) {
        if (*alive) --open_groups_;
      });
    }
  });
}

void SimWorld::Close() {
  for (Rank rank = 0; rank < size(); ++rank) Close(rank);
}

bool SimWorld::ended() const {
  return std::ranges::all_of(ranks_, [](const SimRank& rank) {
    return rank.next == rank.calls.size() && rank.under_way == 0;
  });
}

bool SimWorld::IsRight(Rank rank, size_t call) const {
  const auto made = ranks_[rank].made.find(call);
  return made != ranks_[rank].made.end() && made->second.right;
}

std::string SimWorld::ErrorAt(Rank rank) const {
  for (const auto& [index, made] : ranks_[rank].made) {
    if (made.outcome && !made.outcome->ok()) return std::string(made.outcome->message());
  }
  return "";
}

std::vector<std::string> SimWorld::Problems() const {
  std::vector<std::string> problems;
  for (Rank rank = 0; rank < size(); ++rank) {
    for (const auto& [index, made] : ranks_[rank].made) {
      if (made.right) continue;
      problems.push_back(absl::StrCat("call ", index, " of rank ", rank, ": ",
                                      !made.outcome        ? "it has not ended"
                                      : made.outcome->ok() ? "its result is wrong"
                                                           : made.outcome->message()));
    }
    if (ranks_[rank].next < ranks_[rank].calls.size())
      problems.push_back(absl::StrCat("rank ", rank, " has not made all its calls"));
  }
  return problems;
}

}  // namespace banyan::sim
