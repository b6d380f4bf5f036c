#include "server/chunk_mean.h"

#include <cstring>
#include <utility>

#include "kernels/sum.h"
#include "net/wire/frame.h"

namespace banyan::server {
namespace {

float* Floats(const memory::Payload& payload) { return reinterpret_cast<float*>(payload.data()); }

}  // namespace

absl::Status ChunkMean::Add(const net::IndexSet& contributors, net::EncodedChunk mean) {
  seen_.Add(contributors);
  if (!shape_.deterministic) {
    Accumulate(contributors, std::move(mean));
  } else if (contributors.size() == 1) {
    early_.emplace(contributors.front(), std::move(mean));
  } else {
    return net::ProtocolError("contributions were combined in a deterministic job");
  }
  return absl::OkStatus();
}

bool ChunkMean::Settle(const net::IndexSet& ended) {
  if (!shape_.deterministic) return ended.Includes(shape_.ranks->Without(seen_));
  for (; next_rank_ < shape_.ranks->runs().back().end; ++next_rank_) {
    if (auto copy = early_.extract(next_rank_)) {
      Accumulate(net::IndexSet::Of(next_rank_), std::move(copy.mapped()));
    } else if (shape_.ranks->Contains(next_rank_) && !ended.Contains(next_rank_)) {
      return false;
    }
  }
  return true;
}

void ChunkMean::Accumulate(const net::IndexSet& contributors, net::EncodedChunk mean) {
  if (mean.payload.empty()) return;
  if (contributors == *shape_.ranks && mean.dense()) {
    whole_ = std::move(mean.payload);
    return;
  }
  // Scaling each term, not the total, keeps bfloat16's largest values from overflowing float32.
  const float weight = net::ShareOf(WeightOf(contributors), WeightOf(*shape_.ranks));
  if (sum_.empty()) {
    const bool in_place =
        mean.dense() && shape_.type == kernels::ElementType::kFloat32 && mean.payload.reusable();
    sum_ = in_place ? mean.payload : pool_->Take(shape_.count * sizeof(float));
    if (mean.dense())
      return kernels::Widen(shape_.type, {mean.payload.data(), weight}, Floats(sum_), shape_.count);
    std::memset(sum_.data(), 0, sum_.size());
  }
  mean.message.AddTo(weight, Floats(sum_));
}

memory::Payload ChunkMean::TakeFloats() {
  if (!sum_.empty()) return std::move(sum_);
  if (!whole_.empty() && shape_.type == kernels::ElementType::kFloat32) return std::move(whole_);
  memory::Payload floats = pool_->Take(shape_.count * sizeof(float));
  if (whole_.empty()) {
    std::memset(floats.data(), 0, floats.size());
  } else {
    kernels::Widen(shape_.type, {whole_.data(), 1}, Floats(floats), shape_.count);
  }
  return floats;
}

memory::Payload ChunkMean::TakeInOwnType() {
  if (!whole_.empty()) return std::move(whole_);
  memory::Payload floats = TakeFloats();
  if (shape_.type == kernels::ElementType::kFloat32) return floats;
  memory::Payload narrow = pool_->Take(shape_.count * kernels::ElementSize(shape_.type));
  kernels::Narrow(Floats(floats), shape_.type, narrow.data(), shape_.count);
  return narrow;
}

}  // namespace banyan::server
