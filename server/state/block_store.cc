#include "server/state/block_store.h"

#include <algorithm>
#include <utility>

#include "base/collect.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/copy.h"
#include "kernels/sum.h"
#include "net/wire/frame.h"

namespace banyan::server {
namespace {

constexpr uint64_t kWidenedAtOnce = 16'384;
constexpr std::string_view kRemedy = "; spread the model with more --shards";

}  // namespace

// A SharedArray is an array that one engine sends chunks from.
class BlockStore::SharedArray final : public memory::Storage {
 public:
  static memory::Payload Share(std::shared_ptr<memory::ZeroedArray> array, std::byte* start,
                               size_t bytes) {
    return {new SharedArray(std::move(array), {start, bytes, memory::Extent::Owner::kMember}),
            start, bytes};
  }

 private:
  SharedArray(std::shared_ptr<memory::ZeroedArray> array, memory::Extent whole)
      : array_(std::move(array)), whole_(whole) {}
  ~SharedArray() = default;

  void OnUnused() override { delete this; }
  bool disposable() const override { return false; }
  memory::Extent extent() override { return whole_; }

  const std::shared_ptr<memory::ZeroedArray> array_;
  const memory::Extent whole_;
};

BlockStore::BlockStore(Options options)
    : options_(std::move(options)),
      blocks_(model::LayOutBlocks(options_.model, options_.shares)),
      states_(blocks_.size()) {
  const model::KeyRange range{shard(), static_cast<uint32_t>(shards())};
  for (const model::TableSpec& table : model().tables)
    tables_.emplace_back(table, model().optimizers[table.group], range);
  bytes_for_rows_ = options_.memory_bytes - std::min(options_.memory_bytes, BytesOfBlocks(true));
}

BlockStore::~BlockStore() {
  if (snapshot_) snapshot_->Cancel();
}

uint64_t BlockStore::BytesOfBlocks(bool steps_on_host) const {
  uint64_t bytes = 0;
  for (const model::Block& block : blocks_) {
    const model::TensorSpec& tensor = model().tensors[block.tensor];
    const bool stepped = !model().optimizers.empty();
    if (block.shard != shard() || tensor.scratch || (!stepped && !tensor.has_initial_value))
      continue;
    bytes += block.count * kernels::ElementSize(tensor.type);
    if (!stepped || !steps_on_host || !kernels::IsComputable(tensor.type)) continue;
    const int masters = tensor.type == kernels::ElementType::kFloat32 ? 0 : 1;
    bytes += block.count * sizeof(float) * (masters + model().optimizers[tensor.group].moments());
  }
  return bytes;
}

absl::Status BlockStore::CheckFits(bool steps_on_host) const {
  const uint64_t bytes = BytesOfBlocks(steps_on_host);
  if (bytes <= options_.memory_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("its part of the model needs ", FormatSize(bytes),
                   ", and its --shard-memory is ", FormatSize(options_.memory_bytes), kRemedy));
}

size_t BlockStore::ElementBytes(uint32_t block, StateArray array) const {
  return array == kValues || array == kHeldMean
             ? kernels::ElementSize(model().tensors[blocks_[block].tensor].type)
             : sizeof(float);
}

absl::Status BlockStore::Take(uint32_t block, StateArray array) {
  State& state = states_[block];
  if (state.starts[array] != nullptr) return absl::OkStatus();
  const uint64_t bytes = blocks_[block].count * ElementBytes(block, array);
  absl::StatusOr<std::byte*> start = absl::ResourceExhaustedError(
      absl::StrCat("its --shard-memory of ", FormatSize(options_.memory_bytes), " has no room for ",
                   FormatSize(bytes)));
  if (taken_bytes_ + bytes <= options_.memory_bytes) start = state.arrays[array].At(0, bytes);
  if (!start.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat(start.status().message(), " of tensor ",
                     Quoted(model().tensors[blocks_[block].tensor].name), kRemedy));
  }
  taken_bytes_ += bytes;
  state.starts[array] = *start;
  if (array == kValues)
    state.values = std::make_shared<memory::ZeroedArray>(std::move(state.arrays[array]));
  if (array == kMaster) state.widened.resize((blocks_[block].count - 1) / kWidenedAtOnce + 1);
  return absl::OkStatus();
}

// Works piece by piece, so that a large block's first step does not stall the shard.
void BlockStore::MakeMaster(uint32_t block, uint64_t first, uint64_t count) {
  State& state = states_[block];
  const kernels::ElementType type = model().tensors[blocks_[block].tensor].type;
  for (uint64_t at = first - first % kWidenedAtOnce; at < first + count; at += kWidenedAtOnce) {
    if (state.widened[at / kWidenedAtOnce]) continue;
    state.widened[at / kWidenedAtOnce] = true;
    kernels::Widen(type, {state.starts[kValues] + at * kernels::ElementSize(type), 1},
                   reinterpret_cast<float*>(state.starts[kMaster]) + at,
                   std::min(kWidenedAtOnce, blocks_[block].count - at));
  }
}

absl::StatusOr<std::byte*> BlockStore::ToChange(uint32_t block, StateArray array, uint64_t first,
                                                uint64_t count) {
  BANYAN_RETURN_IF_ERROR(Take(block, kValues));
  BANYAN_RETURN_IF_ERROR(Take(block, array));
  if (array == kMaster) MakeMaster(block, first, count);
  const size_t size = ElementBytes(block, array);
  std::byte* start = states_[block].starts[array];
  if (snapshot_) snapshot_->Preserve(start, first * size, count * size);
  return start + first * size;
}

absl::StatusOr<std::byte*> BlockStore::ChunkToChange(const model::Chunk& chunk, StateArray array) {
  const std::lock_guard lock(mutex_);
  return ToChange(chunk.block, array, chunk.offset - blocks_[chunk.block].offset, chunk.count);
}

absl::StatusOr<float*> BlockStore::FloatsToChange(const model::Chunk& chunk, StateArray array) {
  BANYAN_ASSIGN_OR_RETURN(std::byte * place, ChunkToChange(chunk, array));
  return reinterpret_cast<float*>(place);
}

absl::StatusOr<memory::Payload> BlockStore::Value(const model::Chunk& chunk, size_t engine) {
  const std::lock_guard lock(mutex_);
  BANYAN_RETURN_IF_ERROR(Take(chunk.block, kValues));
  State& state = states_[chunk.block];
  const model::Block& block = blocks_[chunk.block];
  const size_t size = ElementBytes(chunk.block, kValues);
  if (engine >= state.views.size()) state.views.resize(engine + 1);
  memory::Payload& view = state.views[engine];
  if (view.empty())
    view = SharedArray::Share(state.values, state.starts[kValues], block.count * size);
  return view.Slice((chunk.offset - block.offset) * size, chunk.count * size);
}

absl::StatusOr<memory::Payload> BlockStore::ValueToChange(const model::Chunk& chunk) {
  BANYAN_RETURN_IF_ERROR(ChunkToChange(chunk, kValues).status());
  return Value(chunk);
}

absl::Status BlockStore::Assign(const model::Chunk& chunk, const std::byte* value) {
  // The master comes first, since making it reads the values around the chunk.
  if (Has(chunk.block, kMaster)) {
    BANYAN_ASSIGN_OR_RETURN(float* master, FloatsToChange(chunk, kMaster));
    kernels::Widen(model().tensors[chunk.tensor].type, {value, 1}, master, chunk.count);
  }
  BANYAN_ASSIGN_OR_RETURN(std::byte * kept, ChunkToChange(chunk, kValues));
  kernels::CopyChunk(value, kept, chunk.count * ElementBytes(chunk.block, kValues),
                     kernels::Reuse::kSoon);
  const std::lock_guard lock(mutex_);
  states_[chunk.block].noted.clear();  // What a step had done to the old value is gone.
  return absl::OkStatus();
}

absl::Status BlockStore::Hold(const model::Chunk& chunk, const std::byte* mean) {
  BANYAN_ASSIGN_OR_RETURN(std::byte * place, ChunkToChange(chunk, kHeldMean));
  kernels::CopyChunk(mean, place, chunk.count * ElementBytes(chunk.block, kHeldMean),
                     kernels::Reuse::kLate);
  return absl::OkStatus();
}

absl::Status BlockStore::ScaleHeld(const model::Chunk& chunk, float scale, float* out) const {
  const std::span<const std::byte> held =
      Read(chunk.block, kHeldMean, chunk.offset - blocks_[chunk.block].offset, chunk.count);
  if (held.empty()) return net::ProtocolError("a step needs a mean that the shard does not hold");
  kernels::Widen(model().tensors[chunk.tensor].type, {held.data(), scale}, out, chunk.count);
  return absl::OkStatus();
}

std::span<const std::byte> BlockStore::Read(uint32_t block, StateArray array, uint64_t first,
                                            uint64_t count) const {
  if (!Has(block, array)) return {};
  const size_t size = ElementBytes(block, array);
  return {states_[block].starts[array] + first * size, count * size};
}

void BlockStore::ForgetStepped() {
  for (State& state : states_) state.stepped_in = UINT64_MAX;
}

uint64_t BlockStore::StepNumber(uint32_t block, uint64_t step) {
  const std::lock_guard lock(mutex_);
  State& state = states_[block];
  if (std::exchange(state.stepped_in, step) == step) return state.steps;
  state.noted.clear();
  return ++state.steps;
}

void BlockStore::NoteStepped(uint32_t block, uint64_t step, ElementRun run) {
  StepNumber(block, step);
  std::vector<ElementRun>& runs = states_[block].noted;
  const auto from = std::ranges::lower_bound(runs, run.first, {}, &ElementRun::end);
  const auto to = std::ranges::upper_bound(runs, run.end, {}, &ElementRun::first);
  if (from != to) run = {std::min(run.first, from->first), std::max(run.end, std::prev(to)->end)};
  runs.insert(runs.erase(from, to), run);
}

absl::InlinedVector<model::Chunk, 1> BlockStore::StillToStep(const model::Chunk& chunk,
                                                             uint64_t step) const {
  const std::lock_guard lock(mutex_);
  const State& state = states_[chunk.block];
  if (state.stepped_in != step) return {chunk};
  absl::InlinedVector<model::Chunk, 1> parts;
  const uint64_t end = chunk.offset + chunk.count;
  for (uint64_t first = chunk.offset; first < end;) {
    const auto noted = std::ranges::upper_bound(state.noted, first, {}, &ElementRun::end);
    const ElementRun skipped = noted == state.noted.end() ? ElementRun{end, end} : *noted;
    if (skipped.first > first) {
      parts.push_back({chunk.tensor, chunk.block, chunk.shard,
                       static_cast<uint32_t>(std::min(skipped.first, end) - first), first});
    }
    first = skipped.end;
  }
  return parts;
}

absl::Status BlockStore::Step(const model::Chunk& chunk, uint64_t step,
                              const kernels::OptimizerSettings& settings, const float* gradient) {
  const kernels::ElementType type = model().tensors[chunk.tensor].type;
  const bool half = type != kernels::ElementType::kFloat32;
  BANYAN_ASSIGN_OR_RETURN(std::byte* const value, ChunkToChange(chunk, kValues));
  kernels::OptimizerArrays arrays{.gradient = gradient, .count = chunk.count};
  arrays.parameters = reinterpret_cast<float*>(value);
  if (half) {
    BANYAN_ASSIGN_OR_RETURN(arrays.parameters, FloatsToChange(chunk, kMaster));
  }
  if (settings.moments() >= 1) {
    BANYAN_ASSIGN_OR_RETURN(arrays.first_moment, FloatsToChange(chunk, kFirstMoment));
  }
  if (settings.moments() >= 2) {
    BANYAN_ASSIGN_OR_RETURN(arrays.second_moment, FloatsToChange(chunk, kSecondMoment));
  }
  kernels::OptimizerStep(settings, StepNumber(chunk.block, step), arrays);
  if (half) kernels::Narrow(arrays.parameters, type, value, chunk.count);
  return absl::OkStatus();
}

uint64_t BlockStore::RoomFor(uint32_t table) const {
  uint64_t left = bytes_for_rows_;
  for (const RowTable& each : tables_) left -= std::min(left, each.rows() * each.row_cost());
  return left / tables_[table].row_cost();
}

bool BlockStore::StepRows(uint32_t table, const net::Rows& gradients,
                          const kernels::OptimizerSettings& settings) {
  RowTable& rows = tables_[table];
  uint64_t room = RoomFor(table);
  if (rows.spec().max_bytes > 0) {
    const uint64_t most = rows.spec().max_bytes / shards() / rows.row_cost();
    room = std::min(room, most - std::min(most, rows.rows()));
  }
  return rows.Step(gradients.keys, gradients.values, settings, room, snapshot());
}

absl::StatusOr<std::span<std::byte>> BlockStore::ArrayToChange(uint32_t block, StateArray array) {
  BANYAN_ASSIGN_OR_RETURN(std::byte * start, ToChange(block, array, 0, blocks_[block].count));
  return std::span(start, blocks_[block].count * ElementBytes(block, array));
}

std::vector<BlockState> BlockStore::States(uint64_t steps) {
  std::vector<BlockState> all;
  for (uint32_t block = 0; block < blocks_.size(); ++block) {
    if (!Has(block, kValues)) continue;
    if (Has(block, kMaster)) MakeMaster(block, 0, blocks_[block].count);
    BlockState& state = all.emplace_back(block, StepsBefore(block, steps));
    if (states_[block].stepped_in == steps) state.ahead = states_[block].noted;
    for (const StateArray array : kLiveArrays) {
      if (!Has(block, array)) continue;
      state.arrays[array] = {states_[block].starts[array],
                             blocks_[block].count * ElementBytes(block, array)};
    }
  }
  return all;
}

std::shared_ptr<Snapshot> BlockStore::TakeSnapshot(uint64_t steps) {
  if (snapshot_) snapshot_->Cancel();
  snapshot_ = std::make_shared<Snapshot>(States(steps), Collect(tables_, &RowTable::State));
  return {snapshot_.get(), [kept = snapshot_](Snapshot* /*same*/) { kept->Cancel(); }};
}

}  // namespace banyan::server
