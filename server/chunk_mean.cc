#include "server/chunk_mean.h"

#include <cstring>
#include <utility>

#include "kernels/sum.h"
#include "net/wire/frame.h"

namespace banyan {
namespace {

float* Floats(const Payload& payload) { return reinterpret_cast<float*>(payload.data()); }

}  // namespace

absl::Status ChunkMean::Add(const IndexSet& contributors, EncodedChunk mean) {
  seen_.Add(contributors);
  if (!shape_.deterministic) {
    Accumulate(contributors, std::move(mean));
  } else if (contributors.size() == 1) {
    early_.emplace(contributors.front(), std::move(mean));
  } else {
    return ProtocolError("contributions were combined in a deterministic job");
  }
  return absl::OkStatus();
}

bool ChunkMean::Settle(const IndexSet& ended) {
  if (!shape_.deterministic) return ended.Includes(shape_.ranks->Without(seen_));
  for (; next_rank_ < shape_.ranks->runs().back().end; ++next_rank_) {
    if (auto copy = early_.extract(next_rank_)) {
      Accumulate(IndexSet::Of(next_rank_), std::move(copy.mapped()));
    } else if (shape_.ranks->Contains(next_rank_) && !ended.Contains(next_rank_)) {
      return false;
    }
  }
  return true;
}

void ChunkMean::Accumulate(const IndexSet& contributors, EncodedChunk mean) {
  if (mean.payload.empty()) return;
  if (contributors == *shape_.ranks && mean.dense()) {
    whole_ = std::move(mean.payload);
    return;
  }
  // Scaling each term, not the total, keeps bfloat16's largest values from overflowing float32.
  const float weight = ShareOf(WeightOf(contributors), WeightOf(*shape_.ranks));
  if (sum_.empty()) {
    const bool in_place =
        mean.dense() && shape_.type == ElementType::kFloat32 && mean.payload.reusable();
    sum_ = in_place ? mean.payload : pool_->Take(shape_.count * sizeof(float));
    if (mean.dense())
      return Widen(shape_.type, {mean.payload.data(), weight}, Floats(sum_), shape_.count);
    std::memset(sum_.data(), 0, sum_.size());
  }
  mean.message.AddTo(weight, Floats(sum_));
}

Payload ChunkMean::TakeFloats() {
  if (!sum_.empty()) return std::move(sum_);
  if (!whole_.empty() && shape_.type == ElementType::kFloat32) return std::move(whole_);
  Payload floats = pool_->Take(shape_.count * sizeof(float));
  if (whole_.empty()) {
    std::memset(floats.data(), 0, floats.size());
  } else {
    Widen(shape_.type, {whole_.data(), 1}, Floats(floats), shape_.count);
  }
  return floats;
}

Payload ChunkMean::TakeInOwnType() {
  if (!whole_.empty()) return std::move(whole_);
  Payload floats = TakeFloats();
  if (shape_.type == ElementType::kFloat32) return floats;
  Payload narrow = pool_->Take(shape_.count * ElementSize(shape_.type));
  Narrow(Floats(floats), shape_.type, narrow.data(), shape_.count);
  return narrow;
}

}  // namespace banyan
