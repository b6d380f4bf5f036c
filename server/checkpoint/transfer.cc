#include "server/checkpoint/transfer.h"

#include <unistd.h>
#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/sum.h"
#include "model/safetensors.h"

namespace banyan {
namespace {

std::string Describe(std::string_view dtype, const std::vector<int64_t>& shape) {
  return absl::StrCat(Printable(dtype), " [", absl::StrJoin(shape, ", "), "]");
}

absl::Status Differs(const TensorSpec& tensor, std::string_view stored, std::string_view declared) {
  return absl::FailedPreconditionError(absl::StrCat("it has tensor ", Quoted(tensor.name), " as ",
                                                    stored, ", and the job declares it as ",
                                                    declared));
}

absl::Status Lacks(const TensorSpec& tensor) {
  return absl::FailedPreconditionError(absl::StrCat("it lacks tensor ", Quoted(tensor.name)));
}

// For each declared tensor, its number in the checkpoint.
absl::StatusOr<std::vector<uint32_t>> Match(const Manifest& stored, const Model& model) {
  absl::btree_map<std::string_view, uint32_t> unmatched;
  for (uint32_t index = 0; index < stored.tensors.size(); ++index)
    unmatched[stored.tensors[index].spec.name] = index;
  const auto describe = [](const Manifest::Tensor& tensor) {
    return absl::StrCat(Describe(DtypeOf(tensor.spec.type), tensor.spec.shape), " with optimizer ",
                        Printable(tensor.optimizer));
  };
  std::vector<uint32_t> numbers;
  for (const Manifest::Tensor& tensor : Manifest::Of(model).tensors) {
    const auto match = unmatched.extract(tensor.spec.name);
    if (!match) return Lacks(tensor.spec);
    const std::string theirs = describe(stored.tensors[match.mapped()]);
    if (theirs != describe(tensor)) return Differs(tensor.spec, theirs, describe(tensor));
    numbers.push_back(match.mapped());
  }
  if (unmatched.empty()) return numbers;
  return absl::FailedPreconditionError(absl::StrCat(
      "it has tensor ", Quoted(unmatched.begin()->first), ", which the job does not declare"));
}

absl::Status RestoreArray(CheckpointReader& checkpoint, const ShardIndex::Piece& piece,
                          StateArray array, BlockStore& store, uint32_t index) {
  const Block& block = store.blocks()[index];
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> place, store.ArrayToChange(index, array));
  const uint64_t size = place.size() / block.count;
  // In bytes from the start of the tensor.
  const uint64_t start = block.offset * size;
  return checkpoint.Read(piece, array, [&](uint64_t offset, std::string_view run) {
    const uint64_t run_start = piece.block.offset * size + offset;
    const uint64_t from = std::max(run_start, start);
    const uint64_t to = std::min(run_start + run.size(), start + place.size());
    if (from < to) std::memcpy(&place[from - start], &run[from - run_start], to - from);
    return absl::OkStatus();
  });
}

// `tensor` is its number in the checkpoint.
absl::Status RestoreBlock(CheckpointReader& checkpoint, uint32_t tensor, BlockStore& store,
                          uint32_t index) {
  const Block& block = store.blocks()[index];
  uint64_t steps = 0;
  // All the values first, since a master starts from them.
  for (const StateArray array : kStateArrays) {
    for (const ShardIndex::Piece& piece : checkpoint.PiecesOf(tensor)) {
      if (!piece.arrays[array] || piece.block.offset >= block.offset + block.count ||
          piece.block.offset + piece.block.count <= block.offset) {
        continue;
      }
      steps = std::max(steps, piece.steps);
      BANYAN_RETURN_IF_ERROR(RestoreArray(checkpoint, piece, array, store, index));
    }
  }
  store.SetSteps(index, steps);
  for (const ShardIndex::Piece& piece : checkpoint.PiecesOf(tensor)) {
    for (const ElementRun& run : piece.ahead) {
      const ElementRun own{std::max(run.first, block.offset),
                           std::min(run.end, block.offset + block.count)};
      if (own.first < own.end) store.NoteStepped(index, checkpoint.manifest().rounds, own);
    }
  }
  return absl::OkStatus();
}

absl::Status SeedBlock(const File& file, const StoredTensor& stored, BlockStore& store,
                       uint32_t index) {
  const Block& block = store.blocks()[index];
  const TensorSpec& tensor = store.model().tensors[block.tensor];
  const std::optional<ElementType> type = ElementTypeOf(stored.dtype);
  if (!type || stored.shape != tensor.shape) {
    return Differs(tensor, Describe(stored.dtype, stored.shape),
                   Describe(DtypeOf(tensor.type), tensor.shape));
  }
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> values, store.ArrayToChange(index, kValues));
  const uint64_t start = stored.offset + block.offset * ElementSize(*type);
  if (*type == tensor.type) return file.Read(start, values);
  std::vector<std::byte> run;
  std::vector<float> floats;
  for (uint64_t first = 0; first < block.count; first += floats.size()) {
    floats.resize(std::min(kMiB, block.count - first));
    run.resize(floats.size() * ElementSize(*type));
    BANYAN_RETURN_IF_ERROR(file.Read(start + first * ElementSize(*type), run));
    Widen(*type, {run.data(), 1}, floats.data(), floats.size());
    Narrow(floats.data(), tensor.type, &values[first * ElementSize(tensor.type)], floats.size());
  }
  return absl::OkStatus();
}

absl::Status AppendZeros(File& file, uint64_t until) {
  while (file.size() < until)
    BANYAN_RETURN_IF_ERROR(file.Append(std::string(std::min(kMiB, until - file.size()), '\0')));
  return absl::OkStatus();
}

}  // namespace

absl::Status RestoreStore(CheckpointReader& checkpoint, BlockStore& store) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<uint32_t> numbers,
                          Match(checkpoint.manifest(), store.model()));
  for (uint32_t index = 0; index < store.blocks().size(); ++index) {
    const Block& block = store.blocks()[index];
    if (block.shard != store.shard()) continue;
    BANYAN_RETURN_IF_ERROR(RestoreBlock(checkpoint, numbers[block.tensor], store, index));
  }
  return absl::OkStatus();
}

absl::Status SeedStore(const std::filesystem::path& model_file, BlockStore& store) {
  BANYAN_ASSIGN_OR_RETURN(const File file, File::Open(model_file));
  BANYAN_ASSIGN_OR_RETURN(const std::vector<StoredTensor> all, ReadSafetensorsHeader(file));
  absl::flat_hash_map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& stored : all) by_name[stored.name] = &stored;
  const auto is_there = [&](const TensorSpec& tensor) { return by_name.contains(tensor.name); };
  if (std::ranges::none_of(store.model().tensors, is_there)) {
    return absl::FailedPreconditionError("it has none of the tensors that the job declares");
  }
  for (uint32_t index = 0; index < store.blocks().size(); ++index) {
    const TensorSpec& tensor = store.model().tensors[store.blocks()[index].tensor];
    if (!is_there(tensor) && tensor.has_initial_value) return Lacks(tensor);
    if (!is_there(tensor) || store.blocks()[index].shard != store.shard()) continue;
    BANYAN_RETURN_IF_ERROR(SeedBlock(file, *by_name.at(tensor.name), store, index));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ExportModel(CheckpointReader& checkpoint,
                                   const std::filesystem::path& model_file) {
  const Manifest& manifest = checkpoint.manifest();
  std::vector<StoredTensor> stored;
  absl::flat_hash_map<std::string_view, uint32_t> numbers;
  for (uint32_t index = 0; index < manifest.tensors.size(); ++index) {
    const TensorSpec& tensor = manifest.tensors[index].spec;
    if (checkpoint.PiecesOf(index).empty() && tensor.elements() > 0) continue;
    if (!CheckStorable(tensor.name).ok())
      return absl::DataLossError("a tensor's name is not allowed");
    stored.push_back({.name = tensor.name,
                      .dtype = std::string(DtypeOf(tensor.type)),
                      .shape = tensor.shape,
                      .bytes = tensor.bytes()});
    numbers[tensor.name] = index;
  }

  const auto unfinished =
      std::filesystem::path(model_file).concat(absl::StrCat(".", getpid(), ".part"));
  const absl::Cleanup remove = [&] { unlink(unfinished.c_str()); };
  BANYAN_ASSIGN_OR_RETURN(File file, File::Create(unfinished));
  // Hugging Face's loaders look for this format.
  BANYAN_RETURN_IF_ERROR(file.Append(
      LayOutSafetensors(stored, {{"format", "pt"}, {"rounds", absl::StrCat(manifest.rounds)}})));
  for (const StoredTensor& tensor : stored) {
    const uint32_t number = numbers.at(tensor.name);
    const size_t size = ElementSize(manifest.tensors[number].spec.type);
    for (const ShardIndex::Piece& piece : checkpoint.PiecesOf(number)) {
      BANYAN_RETURN_IF_ERROR(AppendZeros(file, tensor.offset + piece.block.offset * size));
      BANYAN_RETURN_IF_ERROR(checkpoint.Read(
          piece, kValues, [&](uint64_t, std::string_view run) { return file.Append(run); }));
    }
    BANYAN_RETURN_IF_ERROR(AppendZeros(file, tensor.offset + tensor.bytes));
  }
  BANYAN_RETURN_IF_ERROR(file.Sync());
  std::error_code error;
  std::filesystem::rename(unfinished, model_file, error);
  if (error) return FileError(error.value(), "write", model_file);
  return stored.size();
}

}  // namespace banyan
