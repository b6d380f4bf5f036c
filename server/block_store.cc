#include "server/block_store.h"

#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"
#include "kernels/optimizer.h"
#include "kernels/sum.h"

namespace banyan {

BlockStore::BlockStore(const Model& model, std::span<const Block> blocks)
    : model_(model), blocks_(blocks), states_(blocks.size()) {}

absl::StatusOr<std::byte*> BlockStore::Locate(const Chunk& chunk, ZeroedArray& array,
                                              size_t element_size) const {
  const Block& block = blocks_[chunk.block];
  absl::StatusOr<std::byte*> place =
      array.At(chunk.offset - block.offset, block.count, element_size);
  if (place.ok()) return place;
  return absl::ResourceExhaustedError(absl::StrCat(place.status().message(), " of tensor ",
                                                   Quoted(model_.tensors[chunk.tensor].name),
                                                   "; spread the model with more --shards"));
}

absl::StatusOr<float*> BlockStore::LocateFloats(const Chunk& chunk, ZeroedArray& array) const {
  BANYAN_ASSIGN_OR_RETURN(std::byte * place, Locate(chunk, array, sizeof(float)));
  return reinterpret_cast<float*>(place);
}

absl::StatusOr<Payload> BlockStore::Value(const Chunk& chunk) {
  const size_t element_size = ElementSize(model_.tensors[chunk.tensor].type);
  BANYAN_ASSIGN_OR_RETURN(std::byte * place,
                          Locate(chunk, states_[chunk.block].value, element_size));
  return Payload(nullptr, place, chunk.count * element_size);
}

absl::Status BlockStore::Assign(const Chunk& chunk, const std::byte* value) {
  BANYAN_ASSIGN_OR_RETURN(const Payload kept, Value(chunk));
  CopyChunk(value, kept.data(), kept.size(), Reuse::kSoon);
  if (ZeroedArray& master = states_[chunk.block].master; master.taken()) {
    BANYAN_ASSIGN_OR_RETURN(float* place, LocateFloats(chunk, master));
    Widen(model_.tensors[chunk.tensor].type, {value, 1}, place, chunk.count);
  }
  return absl::OkStatus();
}

absl::Status BlockStore::Step(const Chunk& chunk, uint64_t round, const OptimizerSettings& settings,
                              const float* gradient) {
  State& state = states_[chunk.block];
  if (std::exchange(state.stepped_in, round) != round) ++state.steps;
  const ElementType type = model_.tensors[chunk.tensor].type;
  const bool half = type != ElementType::kFloat32;

  BANYAN_ASSIGN_OR_RETURN(const Payload value, Value(chunk));
  OptimizerArrays arrays{.gradient = gradient, .count = chunk.count};
  BANYAN_ASSIGN_OR_RETURN(arrays.parameters,
                          LocateFloats(chunk, half ? state.master : state.value));
  if (settings.moments() >= 1) {
    BANYAN_ASSIGN_OR_RETURN(arrays.first_moment, LocateFloats(chunk, state.first_moment));
  }
  if (settings.moments() >= 2) {
    BANYAN_ASSIGN_OR_RETURN(arrays.second_moment, LocateFloats(chunk, state.second_moment));
  }
  if (half && state.steps == 1) Widen(type, {value.data(), 1}, arrays.parameters, chunk.count);
  OptimizerStep(settings, state.steps, arrays);
  if (half) Narrow(arrays.parameters, type, value.data(), chunk.count);
  return absl::OkStatus();
}

}  // namespace banyan
