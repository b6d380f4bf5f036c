#include "collective/exchange.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "kernels/sum.h"

namespace banyan::collective {
namespace {

// A frame's `value` has its chunk's index in this many bits. The rest tell apart the collectives
// that are under way, since tree nodes reduce the frames of one value.
constexpr int kIndexBits = 26;
static_assert(uint64_t{kWindow} << kIndexBits <= uint64_t{1} << 32);
// Submitting a frame takes about as long as reading this many bytes.
constexpr uint64_t kFrameCost = 2 * kKiB;

// A sum of float16 could overflow on its way, where a mean cannot. Neither would be exact for
// integers, so their root gets every copy.
net::Reduction OnTheWay(const Signature& signature) {
  if (signature.reduction != net::Reduction::kMean) return signature.reduction;
  if (!kernels::IsFloating(signature.type)) return net::Reduction::kNone;
  return signature.type == kernels::ElementType::kFloat16 ? net::Reduction::kMean
                                                          : net::Reduction::kSum;
}

void CopyIfApart(const memory::Payload& from, const memory::Payload& to) {
  if (from.data() != to.data()) std::memcpy(to.data(), from.data(), to.size());
}

}  // namespace

Exchange::Exchange(Operation& operation, const Forest& forest, net::Engine& engine)
    : operation_(operation),
      forest_(forest),
      engine_(engine),
      ranks_(forest.order.roots_size()),
      on_the_way_(OnTheWay(signature())) {
  const uint64_t chunk_bytes = forest.order.chunk_bytes();
  for (uint32_t root = 0; root < ranks_; ++root) {
    first_spans_.push_back(spans_.size());
    const auto& rates = forest.order.roots(static_cast<int>(root)).rates();
    const Range part = operation.call.Part(root);
    const double total = std::accumulate(rates.begin(), rates.end(), 0.0);
    double so_far = 0;
    Range range{part.first, part.first};
    for (int tree = 0; tree < rates.size(); ++tree) {
      so_far += rates[tree];
      const auto bytes = static_cast<uint64_t>(static_cast<double>(part.size()) * so_far / total);
      range = {range.end, tree + 1 == rates.size() ? part.end : part.first + bytes / 256 * 256};
      const Span& span = spans_.emplace_back(forest.Key(root, tree), range,
                                             (range.size() + chunk_bytes - 1) / chunk_bytes);
      if (Sends(span)) unfed_ += span.chunks;
      if (Awaits(span)) awaited_ += span.chunks;
    }
  }
  first_spans_.push_back(spans_.size());
}

bool Exchange::is_source() const {
  return signature().kind == Kind::kBroadcast && signature().source == forest_.place;
}

bool Exchange::Sends(const Span& span) const {
  if (signature().kind == Kind::kBroadcast) return is_source();
  return (span.tree.root == forest_.place) != signature().reduces();
}

bool Exchange::Awaits(const Span& span) const {
  if (is_source()) return false;
  return span.tree.root == forest_.place ? signature().goes_up() : signature().goes_down();
}

Exchange::Chunk Exchange::ChunkOf(const Span& span, uint64_t index) const {
  const uint64_t first = span.range.first + index * forest_.order.chunk_bytes();
  return {&span, index, {first, std::min(first + forest_.order.chunk_bytes(), span.range.end)}};
}

std::optional<Exchange::Chunk> Exchange::Find(const net::TreeKey& tree,
                                              const net::FrameHeader& header) const {
  if (tree.root >= ranks_ || tree.tree >= first_spans_[tree.root + 1] - first_spans_[tree.root])
    return std::nullopt;
  const Span& span = spans_[first_spans_[tree.root] + tree.tree];
  const uint64_t index = header.value % (uint32_t{1} << kIndexBits);
  if (index >= span.chunks || !Awaits(span) || header.element_type != signature().type)
    return std::nullopt;
  return ChunkOf(span, index);
}

net::Frame Exchange::FrameFor(net::FrameType type, const Chunk& chunk,
                              memory::Payload payload) const {
  return {{.type = type,
           .op = chunk.index + 1 == chunk.span->chunks ? net::ChunkOp::kLastOnTree : net::ChunkOp{},
           .element_type = signature().type,
           .position = operation_.number,
           .value = static_cast<uint32_t>(operation_.number % kWindow << kIndexBits | chunk.index)},
          {},
          std::move(payload)};
}

// All trees get their first chunks before any gets its second.
bool Exchange::Feed() {
  while (unfed_ > 0 && !engine_.budget().spent()) {
    // Each rank begins with its own root, so that they do not all turn to the same one.
    const Span& span = spans_[(first_spans_[forest_.place] + next_span_) % spans_.size()];
    if (next_index_ < span.chunks && Sends(span)) {
      Send(ChunkOf(span, next_index_));
      --unfed_;
    }
    if (++next_span_ < spans_.size()) continue;
    next_span_ = 0;
    ++next_index_;
  }
  return unfed_ == 0;
}

void Exchange::Send(const Chunk& chunk) {
  engine_.budget().Spend(kFrameCost);
  memory::Payload values = operation_.Input(chunk.range);
  if (chunk.span->tree.root == forest_.place) {
    if (!is_source()) {
      CopyIfApart(values, operation_.Output(chunk.range));
      engine_.budget().Spend(values.size());
    }
    return SendDown(chunk, values);
  }
  net::Frame frame = FrameFor(net::FrameType::kRequest, chunk, std::move(values));
  frame.header.reduction = on_the_way_;
  frame.ranks = net::IndexSet::Of(forest_.place);
  Compress(frame);
  engine_.Submit(chunk.span->tree, std::move(frame));
}

void Exchange::SendDown(const Chunk& chunk, const memory::Payload& values) {
  net::Frame frame = FrameFor(net::FrameType::kData, chunk, values);
  if (signature().kind == Kind::kBroadcast && !is_source()) {
    frame.ranks = net::IndexSet::Range(0, ranks_).Without(net::IndexSet::Of(signature().source));
  }
  Compress(frame);
  // This rank must end with the bits that the others get.
  if (kernels::IsLossy(frame.header.codec))
    engine_.encoder().Decode(net::EncodedChunk::Of(frame.header, frame.payload)->message,
                             values.data());
  engine_.Submit(chunk.span->tree, std::move(frame));
}

// A chunk that its codec cannot take, such as one with an infinity, stays as it is.
void Exchange::Compress(net::Frame& frame) {
  const kernels::Codec codec = signature().codec;
  if (codec == kernels::Codec::kDense) return;
  engine_.budget().Spend(2 * frame.payload.size());
  compress::Encoder& encoder = engine_.encoder();
  const kernels::ElementType type = signature().type;
  const size_t count = frame.payload.size() / kernels::ElementSize(type);
  if (!kernels::IsLossy(codec)) {
    const auto dense = compress::Message::Dense(type, frame.payload.data(), count);
    return net::SetMessage(frame, encoder.SkipZeros(dense), engine_.pool());
  }
  const std::span<float> values = encoder.Scratch(count);
  kernels::Widen(type, {frame.payload.data(), 1}, values.data(), count);
  if (const auto message = encoder.Lossy({codec}, type, values, net::SeedFor(frame)))
    net::SetMessage(frame, *message, engine_.pool());
}

memory::Payload Exchange::Place(const net::TreeKey& tree, const net::FrameHeader& header) const {
  const std::optional<Chunk> chunk = Find(tree, header);
  if (!chunk || tree.root == forest_.place || header.codec != kernels::Codec::kDense ||
      header.payload_bytes != chunk->range.size()) {
    return {};
  }
  return operation_.Output(chunk->range);
}

absl::Status Exchange::OnChunk(const net::TreeKey& tree, net::Frame frame) {
  const std::optional<Chunk> chunk = Find(tree, frame.header);
  BANYAN_ASSIGN_OR_RETURN(net::EncodedChunk values,
                          net::EncodedChunk::Of(frame.header, std::move(frame.payload)));
  if (!chunk || awaited_ == 0 || values.message.dense_bytes() != chunk->range.size() ||
      values.message.codec() == kernels::Codec::kChanges ||
      (!values.dense() && signature().codec == kernels::Codec::kDense)) {
    return net::ProtocolError("a chunk does not fit its collective");
  }
  engine_.budget().Spend(chunk->range.size());
  const bool is_own = tree.root == forest_.place;
  if (is_own && signature().reduces())
    return AddPartial(*chunk, {std::move(frame.ranks), std::move(values)});
  memory::Payload output = operation_.Output(chunk->range);
  engine_.encoder().Decode(values.message, output.data());
  // In a group of two, a broadcast has nobody else to reach.
  if (is_own && ranks_ > 2) SendDown(*chunk, output);
  --awaited_;
  ++moved_;
  return absl::OkStatus();
}

absl::Status Exchange::AddPartial(const Chunk& chunk, Partial partial) {
  std::vector<Partial>& partials = partials_[chunk.range.first];
  uint32_t contributors = partial.ranks.size();
  for (const Partial& other : partials) {
    if (other.ranks.Intersects(partial.ranks))
      return net::ProtocolError("a contribution came twice");
    contributors += other.ranks.size();
  }
  partials.push_back(std::move(partial));
  if (contributors < ranks_ - 1) return absl::OkStatus();
  std::ranges::sort(partials, {}, [](const Partial& each) { return each.ranks.front(); });
  Settle(chunk, partials);
  partials_.erase(chunk.range.first);
  if (signature().goes_down()) SendDown(chunk, operation_.Output(chunk.range));
  --awaited_;
  ++moved_;
  return absl::OkStatus();
}

void Exchange::Settle(const Chunk& chunk, std::span<const Partial> partials) {
  const Range range = chunk.range;
  const memory::Payload output = operation_.Output(range);
  std::optional<Range> kept = operation_.settled.From(range.first);
  if (!kept || kept->first >= range.end) {
    Reduce(chunk, partials, output.data());
  } else {
    const memory::Payload fresh = engine_.pool().Take(range.size());
    Reduce(chunk, partials, fresh.data());
    for (uint64_t at = range.first; at < range.end; kept = operation_.settled.From(at)) {
      const uint64_t end = kept ? std::min(kept->first, range.end) : range.end;
      std::memcpy(output.data() + (at - range.first), fresh.data() + (at - range.first), end - at);
      at = kept ? kept->end : range.end;
    }
  }
  operation_.settled.Add(range);
}

void Exchange::Reduce(const Chunk& chunk, std::span<const Partial> partials, std::byte* out) {
  const kernels::ElementType type = signature().type;
  const size_t count = chunk.range.size() / kernels::ElementSize(type);
  const uint32_t divisor = signature().reduction == net::Reduction::kMean ? ranks_ : 1;
  const auto weight_of = [&](const Partial& partial) {
    return on_the_way_ == net::Reduction::kMean ? static_cast<float>(partial.ranks.size()) : 1.0F;
  };
  terms_.assign(1, {operation_.Input(chunk.range).data(), 1});
  if (std::ranges::all_of(partials, &net::EncodedChunk::dense, &Partial::values)) {
    for (const Partial& partial : partials)
      terms_.push_back({partial.values.payload.data(), weight_of(partial)});
    return kernels::Fold(net::FoldingOf(signature().reduction), type, terms_, out, count, divisor);
  }
  float* const sum = engine_.encoder().Scratch(count).data();
  kernels::Widen(type, terms_.front(), sum, count);
  for (const Partial& partial : partials) partial.values.message.AddTo(weight_of(partial), sum);
  terms_.assign(1, {sum, 1});
  kernels::Fold(kernels::Folding::kSum, kernels::ElementType::kFloat32, terms_, sum, count,
                divisor);
  kernels::Narrow(sum, type, out, count);
}

}  // namespace banyan::collective
