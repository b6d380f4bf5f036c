#include "server/block_store.h"

#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"
#include "kernels/optimizer.h"
#include "kernels/sum.h"

namespace banyan {

// An array that chunks are sent from.
class BlockStore::SharedArray final : public Storage {
 public:
  static Payload Share(ZeroedArray array, std::byte* start, size_t bytes) {
    return {new SharedArray(std::move(array), {start, bytes, Extent::Owner::kMember}), start,
            bytes};
  }

 private:
  SharedArray(ZeroedArray array, Extent whole) : array_(std::move(array)), whole_(whole) {}
  ~SharedArray() = default;

  void OnUnused() override { delete this; }
  bool disposable() const override { return false; }
  Extent extent() override { return whole_; }

  const ZeroedArray array_;
  const Extent whole_;
};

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
  const Block& block = blocks_[chunk.block];
  const size_t offset = (chunk.offset - block.offset) * element_size;
  Payload& value = states_[chunk.block].value;
  if (value.empty()) {
    ZeroedArray array;
    BANYAN_ASSIGN_OR_RETURN(std::byte * place, Locate(chunk, array, element_size));
    value = SharedArray::Share(std::move(array), place - offset, block.count * element_size);
  }
  return value.Slice(offset, chunk.count * element_size);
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
  arrays.parameters = reinterpret_cast<float*>(value.data());
  if (half) {
    BANYAN_ASSIGN_OR_RETURN(arrays.parameters, LocateFloats(chunk, state.master));
  }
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
