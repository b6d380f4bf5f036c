#include "net/engine/combiner.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"

namespace banyan::net {
Combiner::Combiner(Options options, memory::BufferPool& pool, compress::Encoder& encoder)
    : pool_(pool),
      encoder_(encoder),
      window_bytes_(options.window_bytes),
      combine_(options.combine && options.children.size() > 1),
      may_round_(options.may_round),
      longest_patience_(options.patience),
      patience_(options.patience) {
  for (IndexSet& ranks : options.children) {
    ranks_.Add(ranks);
    children_.push_back({std::move(ranks), ReceiveWindow(options.window_bytes)});
  }
}

void Combiner::StartRound(const RoundTerms& terms) {
  compressed_ = terms.codecs.up.codec != kernels::Codec::kDense;
  participants_ = terms.participants;
  if (!std::exchange(patience_ran_out_, false))
    patience_ = std::min(2 * patience_, longest_patience_);
  ended_.clear();
  pulls_.clear();
  oldest_.Clear();
  for (Child& child : children_) child.ended = child.late = false;
  for (size_t left = outgoing_.size(); left > 0; --left) {
    if (outgoing_.front().frame.header.ahead != 0) {
      TakeNext();
    } else {
      outgoing_.Push(outgoing_.Pop());
    }
  }
}

bool Combiner::Admit(size_t child, const Frame& frame) {
  return children_[child].window.Admit(CreditCost(frame));
}

absl::Status Combiner::Add(size_t child, Frame frame) {
  if (frame.ranks.empty() || !children_[child].ranks.Includes(frame.ranks) ||
      (ended_.Intersects(frame.ranks) && frame.header.type != FrameType::kRequest)) {
    return ProtocolError("a frame names workers that are not below its sender, or have ended");
  }
  children_[child].late = false;
  blocked_since_.reset();
  return frame.header.type == FrameType::kEnd ? AddEnd(child, std::move(frame))
                                              : AddChunk(child, std::move(frame));
}

absl::Status Combiner::AddChunk(size_t child, Frame frame) {
  const model::ChunkId id = frame.header.value;
  BANYAN_ASSIGN_OR_RETURN(EncodedChunk mean,
                          EncodedChunk::Of(frame.header, std::move(frame.payload)));
  const compress::Message message = mean.message;
  const bool reduces = frame.header.reduction != Reduction::kNone;
  if (memory::BufferPool::Footprint(message.dense_bytes()) * kChunksPerWindow > window_bytes_ ||
      (message.codec() == kernels::Codec::kChanges && reduces) ||
      (!mean.dense() && frame.header.reduction > Reduction::kSum)) {
    return ProtocolError("a chunk cannot be summed");
  }
  Copy copy{child, participants_.WeightOf(frame.ranks), std::move(mean)};
  const auto pass_through = [&] {
    outgoing_.Push({std::move(frame), {}});
    Append(outgoing_.back().copies, std::move(copy));
    return absl::OkStatus();
  };
  const bool rounds = compressed_ || frame.header.element_type != kernels::ElementType::kFloat32;
  if (!combine_ || !reduces || (rounds && !may_round_)) return pass_through();

  OpenChunk& chunk = open_.try_emplace(id, frame.header).first->second;
  if (chunk.seen.Intersects(frame.ranks)) return ProtocolError("a contribution came twice");
  if (chunk.header.op != frame.header.op || chunk.header.reduction != frame.header.reduction) {
    // The workers disagree. The shard gets both sides, since it can name the tensor.
    if (!chunk.copies.empty()) Forward(chunk, chunk.seen);
    return pass_through();
  }
  for (const Copy& other : chunk.copies) {
    const compress::Message& theirs = other.mean.message;
    if (theirs.type() != message.type() ||
        (theirs.count() != message.count() && theirs.count() > 0 && message.count() > 0)) {
      return ProtocolError("copies of a chunk differ in size");
    }
  }
  if (chunk.copies.empty()) oldest_.Push(id);
  children_[child].waiting_bytes += copy.cost();
  chunk.seen.Add(frame.ranks);
  Append(chunk.copies, std::move(copy));
  if (Complete(chunk)) {
    Forward(chunk, ranks_);
    open_.erase(id);
    while (!oldest_.empty() && !open_.contains(oldest_.front())) oldest_.Pop();
  }
  return absl::OkStatus();
}

absl::Status Combiner::AddEnd(size_t child, Frame frame) {
  const std::optional<IndexSet> pulls = IndexSet::Decode(frame.payload.view());
  if (!pulls) return ProtocolError("the list of pulled tensors cannot be read");
  ended_.Add(frame.ranks);
  children_[child].ended = ended_.Includes(children_[child].ranks);
  if (!combine_) {
    outgoing_.Push({std::move(frame), {}});
    return absl::OkStatus();
  }

  // What an ended worker has not sent counts as zeros, which may complete a chunk. Sorting keeps
  // the order of frames independent of the hash table, so that a simulated run can be replayed.
  std::vector<model::ChunkId> completed;
  for (const auto& [id, chunk] : open_) {
    if (Complete(chunk)) completed.push_back(id);
  }
  std::ranges::sort(completed);
  for (const model::ChunkId id : completed) Forward(open_.extract(id).mapped(), ranks_);

  pulls_.Add(*pulls);
  if (!may_round_) {
    // The shard finishes the sums that were passed through, so it must hear of each end.
    outgoing_.Push({std::move(frame), {}});
  } else if (ended_ == ranks_) {
    outgoing_.Push({{frame.header, ranks_, pool_.Copy(pulls_.Encoded())}, {}});
  }
  return absl::OkStatus();
}

bool Combiner::Complete(const OpenChunk& chunk) const {
  if (ended_.empty()) return chunk.seen == ranks_;
  return ended_.Includes(ranks_.Without(chunk.seen));
}

void Combiner::Forward(OpenChunk& chunk, const IndexSet& accounted) {
  for (const Copy& copy : chunk.copies) {
    children_[copy.child].waiting_bytes -= copy.cost();
  }
  outgoing_.Push(
      {{chunk.header, accounted.Without(chunk.forwarded), {}}, std::exchange(chunk.copies, {})});
  chunk.forwarded = accounted;
}

bool Combiner::Deadlocked() const {
  bool starving = false;
  for (const Child& child : children_) {
    if (child.ended || child.late) continue;
    if (!Starving(child)) return false;
    starving = true;
  }
  return starving;
}

bool Combiner::WaitsFor(size_t child) const {
  return outgoing_.empty() && !children_[child].ended && children_[child].waiting_bytes == 0 &&
         std::ranges::any_of(children_, [this](const Child& other) { return Starving(other); });
}

absl::Time Combiner::Unblock(absl::Time now) {
  const auto starving = [&](const Child& child) { return !child.ended && Starving(child); };
  if (open_.empty() || std::ranges::none_of(children_, starving)) return absl::InfiniteFuture();

  // A silent child may be waiting for a result that is stuck behind its sibling's other chunks.
  // Silence says nothing while frames queue here for the parent.
  if (!outgoing_.empty() || !blocked_since_) blocked_since_ = now;
  if (now >= *blocked_since_ + patience_) {
    for (Child& child : children_) child.late = !Starving(child);
    blocked_since_ = now;
    patience_ = std::max(patience_ / 8, longest_patience_ / 512);
    patience_ran_out_ = true;
  }
  const absl::Time deadline = *blocked_since_ + patience_;

  while (Deadlocked()) {
    CHECK(!oldest_.empty());
    const auto chunk = open_.find(oldest_.Pop());
    if (chunk != open_.end() && !chunk->second.copies.empty()) {
      Forward(chunk->second, chunk->second.seen);
    }
  }
  return std::ranges::any_of(children_, starving) ? deadline : absl::InfiniteFuture();
}

std::optional<uint64_t> Combiner::NextCost() {
  if (outgoing_.empty()) return std::nullopt;
  Sum(outgoing_.front());
  return CreditCost(outgoing_.front().frame);
}

Frame Combiner::TakeNext() {
  Outgoing next = outgoing_.Pop();
  Sum(next);
  for (const Copy& copy : next.copies) children_[copy.child].window.Free(copy.cost());
  if (next.frame.carries_tensor()) {
    next.copies.clear();
    spare_lists_.push_back(std::move(next.copies));
  }
  return std::move(next.frame);
}

void Combiner::Append(Copies& copies, Copy copy) {
  if (copies.empty() && !spare_lists_.empty()) {
    copies = std::move(spare_lists_.back());
    spare_lists_.pop_back();
  }
  copies.push_back(std::move(copy));
}

void Combiner::Sum(Outgoing& next) {
  Frame& frame = next.frame;
  if (!frame.carries_tensor() || std::exchange(next.summed, true)) return;
  const double total = participants_.WeightOf(frame.ranks);
  frame.header.codec = kernels::Codec::kDense;
  parts_.clear();
  // A collective gives the same bits in every run on the same trees.
  if (frame.header.type == FrameType::kRequest) std::ranges::sort(next.copies, {}, &Copy::child);
  for (const Copy& copy : next.copies) {
    const bool weighs = frame.header.reduction == Reduction::kMean;
    if (frame.header.reduction == Reduction::kNone ||
        (weighs ? copy.weight == total : next.copies.size() == 1)) {
      frame.header.codec = copy.mean.message.codec();
      frame.payload = copy.mean.payload;
      return;
    }
    if (copy.mean.payload.empty()) continue;
    parts_.push_back({copy.mean.message, weighs ? ShareOf(copy.weight, total) : 1});
  }
  if (parts_.empty()) return;
  if (std::ranges::all_of(next.copies, &EncodedChunk::dense, &Copy::mean))
    return SumDense(frame, next.copies);
  SetMessage(frame, encoder_.Merge(parts_, SeedFor(frame)), pool_);
}

void Combiner::SumDense(Frame& frame, const Copies& copies) {
  terms_.clear();
  for (const auto& [message, weight] : parts_) terms_.push_back({message.bytes().data(), weight});
  const compress::Message& shape = parts_.front().message;
  for (const Copy& copy : copies) {
    // The last to arrive is the likeliest to be in the cache.
    if (copy.mean.payload.reusable()) frame.payload = copy.mean.payload;
  }
  if (frame.payload.empty()) frame.payload = pool_.Take(shape.dense_bytes());
  kernels::Fold(FoldingOf(frame.header.reduction), shape.type(), terms_, frame.payload.data(),
                shape.count());
}

}  // namespace banyan::net
