#include "server/checkpoint/convert.h"

#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/sum.h"
#include "model/model_folder.h"
#include "model/safetensors.h"

namespace banyan::server {
namespace {

std::string Describe(std::string_view dtype, const std::vector<int64_t>& shape) {
  return absl::StrCat(Printable(dtype), " [", absl::StrJoin(shape, ", "), "]");
}

absl::Status Differs(const model::TensorSpec& tensor, std::string_view stored,
                     std::string_view declared) {
  return absl::FailedPreconditionError(absl::StrCat("it has tensor ", Quoted(tensor.name), " as ",
                                                    stored, ", and the job declares it as ",
                                                    declared));
}

absl::Status Lacks(const model::TensorSpec& tensor) {
  return absl::FailedPreconditionError(absl::StrCat("it lacks tensor ", Quoted(tensor.name)));
}

// Checkpoints and exports may hold a PyTorch model's integer buffers as float32.
bool IsWidenedInteger(kernels::ElementType stored, kernels::ElementType declared) {
  return stored == kernels::ElementType::kFloat32 && declared >= kernels::ElementType::kInt64;
}

// Integers are little-endian, so the low bytes of a 64-bit one are the narrower one.
absl::Status ToIntegers(std::span<const float> floats, const model::TensorSpec& tensor,
                        std::byte* out) {
  const size_t size = kernels::ElementSize(tensor.type);
  for (const float value : floats) {
    if (!(std::abs(value) < 0x1p62F) || value != std::trunc(value))
      return Differs(tensor, absl::StrCat("F32 with the value ", value),
                     model::DtypeOf(tensor.type));
    const auto whole = static_cast<int64_t>(value);
    std::memcpy(std::exchange(out, out + size), &whole, size);
  }
  return absl::OkStatus();
}

// Returns each declared tensor's number in the checkpoint.
absl::StatusOr<std::vector<uint32_t>> Match(const Manifest& stored, const model::Model& model) {
  absl::btree_map<std::string_view, uint32_t> unmatched;
  for (uint32_t index = 0; index < stored.tensors.size(); ++index)
    unmatched[stored.tensors[index].spec.name] = index;
  const auto describe = [](const Manifest::Tensor& tensor) {
    return absl::StrCat(Describe(model::DtypeOf(tensor.spec.type), tensor.spec.shape),
                        " with optimizer ", Printable(tensor.optimizer));
  };
  std::vector<uint32_t> numbers;
  for (const Manifest::Tensor& tensor : Manifest::Of(model).tensors) {
    const auto match = unmatched.extract(tensor.spec.name);
    if (!match) return Lacks(tensor.spec);
    Manifest::Tensor theirs = stored.tensors[match.mapped()];
    if (IsWidenedInteger(theirs.spec.type, tensor.spec.type)) theirs.spec.type = tensor.spec.type;
    if (describe(theirs) != describe(tensor))
      return Differs(tensor.spec, describe(stored.tensors[match.mapped()]), describe(tensor));
    numbers.push_back(match.mapped());
  }
  if (unmatched.empty()) return numbers;
  return absl::FailedPreconditionError(absl::StrCat(
      "it has tensor ", Quoted(unmatched.begin()->first), ", which the job does not declare"));
}

absl::Status RestoreArray(CheckpointReader& checkpoint, const ShardIndex::Piece& piece,
                          StateArray array, BlockStore& store, uint32_t index) {
  const model::Block& block = store.blocks()[index];
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> place, store.ArrayToChange(index, array));
  const model::TensorSpec& tensor = store.model().tensors[block.tensor];
  const bool widened =
      IsWidenedInteger(checkpoint.manifest().tensors[piece.block.tensor].spec.type, tensor.type);
  const uint64_t own_size = place.size() / block.count;
  const uint64_t size = widened ? sizeof(float) : own_size;
  // The start is in bytes from the start of the tensor.
  const uint64_t start = block.offset * size;
  return checkpoint.Read(piece, array, [&](uint64_t offset, std::string_view run) {
    const uint64_t run_start = piece.block.offset * size + offset;
    const uint64_t from = std::max(run_start, start);
    const uint64_t to = std::min(run_start + run.size(), start + block.count * size);
    if (from >= to) return absl::OkStatus();
    std::vector<float> floats(widened ? (to - from) / size : 0);
    std::byte* const own = &place[(from - start) / size * own_size];
    std::memcpy(widened ? static_cast<void*>(floats.data()) : own, &run[from - run_start],
                to - from);
    return ToIntegers(floats, tensor, own);
  });
}

// `tensor` is the number of the block's tensor in the checkpoint.
absl::Status RestoreBlock(CheckpointReader& checkpoint, uint32_t tensor, BlockStore& store,
                          uint32_t index) {
  const model::Block& block = store.blocks()[index];
  uint64_t steps = 0;
  // All the values come first, since a master starts from them.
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
  store.RaiseSteps(index, steps);
  for (const ShardIndex::Piece& piece : checkpoint.PiecesOf(tensor)) {
    for (const ElementRun& run : piece.ahead) {
      const ElementRun own{std::max(run.first, block.offset),
                           std::min(run.end, block.offset + block.count)};
      if (own.first < own.end) store.NoteStepped(index, checkpoint.progress().steps, own);
    }
  }
  return absl::OkStatus();
}

// Keys that have no row yet follow the scale and the seed, so those must agree too.
std::string Describe(const Manifest::Table& table) {
  return absl::StrCat("width ", table.spec.width, ", scale ", table.spec.scale, ", seed ",
                      table.spec.seed, " and optimizer ", Printable(table.optimizer));
}

absl::Status RestoreTable(CheckpointReader& checkpoint, uint32_t stored, BlockStore& store,
                          uint32_t table) {
  const model::KeyRange own{store.shard(), static_cast<uint32_t>(store.shards())};
  for (uint32_t shard = 0; shard < checkpoint.shards(); ++shard) {
    if (!own.Overlaps({shard, checkpoint.shards()})) continue;
    store.table(table).RaiseSteps(checkpoint.RowsOf(stored, shard).steps);
    RowTable::Intake intake(store.table(table));
    for (const RowArray array : kRowArrays) {
      BANYAN_RETURN_IF_ERROR(
          checkpoint.ReadRows(stored, shard, array, [&](uint64_t offset, std::string_view run) {
            return intake.Take(array, offset, run, store.RoomFor(table));
          }));
    }
  }
  return absl::OkStatus();
}

absl::Status RestoreTables(CheckpointReader& checkpoint, BlockStore& store) {
  const std::vector<Manifest::Table>& stored = checkpoint.manifest().tables;
  const std::vector<Manifest::Table> declared = Manifest::Of(store.model()).tables;
  const auto name_of = [](const Manifest::Table& table) {
    return std::string_view(table.spec.name);
  };
  for (const Manifest::Table& table : stored) {
    if (std::ranges::find(declared, name_of(table), name_of) != declared.end()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("it has table ", Quoted(table.spec.name), ", which the job does not declare"));
  }
  for (uint32_t table = 0; table < declared.size(); ++table) {
    const std::string name = Quoted(declared[table].spec.name);
    const auto match = std::ranges::find(stored, name_of(declared[table]), name_of);
    if (match == stored.end()) return absl::FailedPreconditionError("it lacks table " + name);
    if (Describe(*match) != Describe(declared[table])) {
      return absl::FailedPreconditionError(
          absl::StrCat("it has table ", name, " with ", Describe(*match),
                       ", and the job declares it with ", Describe(declared[table])));
    }
    BANYAN_RETURN_IF_ERROR(RestoreTable(checkpoint, match - stored.begin(), store, table));
  }
  return absl::OkStatus();
}

// A Seed is a tensor of the model file that a job starts from.
struct Seed {
  const model::File& file;
  const model::StoredTensor& stored;
};

absl::Status SeedTable(const Seed& keys, const Seed& values, BlockStore& store, uint32_t table) {
  RowTable::Intake intake(store.table(table));
  for (const RowArray array : {kKeys, kRowValues}) {
    const auto& [file, stored] = array == kKeys ? keys : values;
    const model::StoredTensor wanted =
        StoredRows(store.model().tables[table], array, keys.stored.bytes / sizeof(uint64_t));
    if (stored.dtype != wanted.dtype || stored.shape != wanted.shape) {
      return Differs({.name = wanted.name}, Describe(stored.dtype, stored.shape),
                     Describe(wanted.dtype, wanted.shape));
    }
    for (uint64_t offset = 0; offset < stored.bytes; offset += kMiB) {
      BANYAN_ASSIGN_OR_RETURN(
          const std::string run,
          file.ReadText(stored.offset + offset, std::min(kMiB, stored.bytes - offset)));
      BANYAN_RETURN_IF_ERROR(intake.Take(array, offset, run, store.RoomFor(table)));
    }
  }
  return absl::OkStatus();
}

absl::Status SeedBlock(const Seed& seed, BlockStore& store, uint32_t index) {
  const auto& [file, stored] = seed;
  const model::Block& block = store.blocks()[index];
  const model::TensorSpec& tensor = store.model().tensors[block.tensor];
  const std::optional<kernels::ElementType> type = model::ElementTypeOf(stored.dtype);
  const bool converts =
      type && (*type == tensor.type || IsWidenedInteger(*type, tensor.type) ||
               (kernels::IsComputable(*type) && kernels::IsComputable(tensor.type)));
  if (!type || !converts || stored.shape != tensor.shape) {
    return Differs(tensor, Describe(stored.dtype, stored.shape),
                   Describe(model::DtypeOf(tensor.type), tensor.shape));
  }
  BANYAN_ASSIGN_OR_RETURN(const std::span<std::byte> values, store.ArrayToChange(index, kValues));
  const uint64_t start = stored.offset + block.offset * kernels::ElementSize(*type);
  if (*type == tensor.type) return file.Read(start, values);
  std::vector<std::byte> run;
  std::vector<float> floats;
  for (uint64_t first = 0; first < block.count; first += floats.size()) {
    floats.resize(std::min(kMiB, block.count - first));
    run.resize(floats.size() * kernels::ElementSize(*type));
    BANYAN_RETURN_IF_ERROR(file.Read(start + first * kernels::ElementSize(*type), run));
    kernels::Widen(*type, {run.data(), 1}, floats.data(), floats.size());
    std::byte* const out = &values[first * kernels::ElementSize(tensor.type)];
    if (kernels::IsComputable(tensor.type)) {
      kernels::Narrow(floats.data(), tensor.type, out, floats.size());
    } else {
      BANYAN_RETURN_IF_ERROR(ToIntegers(floats, tensor, out));
    }
  }
  return absl::OkStatus();
}

absl::Status AppendZeros(model::File& file, uint64_t until) {
  while (file.size() < until)
    BANYAN_RETURN_IF_ERROR(file.Append(std::string(std::min(kMiB, until - file.size()), '\0')));
  return absl::OkStatus();
}

absl::Status AppendTensor(CheckpointReader& checkpoint, uint32_t number,
                          const model::StoredTensor& tensor, model::File& file) {
  const size_t size = kernels::ElementSize(checkpoint.manifest().tensors[number].spec.type);
  for (const ShardIndex::Piece& piece : checkpoint.PiecesOf(number)) {
    BANYAN_RETURN_IF_ERROR(AppendZeros(file, tensor.offset + piece.block.offset * size));
    BANYAN_RETURN_IF_ERROR(checkpoint.Read(
        piece, kValues, [&](uint64_t, std::string_view run) { return file.Append(run); }));
  }
  return AppendZeros(file, tensor.offset + tensor.bytes);
}

absl::Status AppendRows(CheckpointReader& checkpoint, uint32_t table, RowArray array,
                        model::File& file) {
  for (uint32_t shard = 0; shard < checkpoint.shards(); ++shard) {
    BANYAN_RETURN_IF_ERROR(checkpoint.ReadRows(
        table, shard, array, [&](uint64_t, std::string_view run) { return file.Append(run); }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RestoreStore(CheckpointReader& checkpoint, BlockStore& store) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<uint32_t> numbers,
                          Match(checkpoint.manifest(), store.model()));
  for (uint32_t index = 0; index < store.blocks().size(); ++index) {
    const model::Block& block = store.blocks()[index];
    if (block.shard != store.shard() || store.model().tensors[block.tensor].scratch) continue;
    BANYAN_RETURN_IF_ERROR(RestoreBlock(checkpoint, numbers[block.tensor], store, index));
  }
  return RestoreTables(checkpoint, store);
}

absl::Status SeedStore(const std::filesystem::path& model_path, BlockStore& store) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<model::FolderFile> files, model::OpenModel(model_path));
  absl::flat_hash_map<std::string_view, Seed> by_name;
  for (const model::FolderFile& each : files) {
    if (!each.of_weights) continue;
    for (const model::StoredTensor& stored : each.tensors)
      by_name.try_emplace(stored.name, Seed{each.file, stored});
  }
  const auto is_there = [&](const model::TensorSpec& tensor) {
    return !tensor.scratch && by_name.contains(tensor.name);
  };
  bool any = std::ranges::any_of(store.model().tensors, is_there);
  for (uint32_t table = 0; table < store.model().tables.size(); ++table) {
    const auto keys = by_name.find(StoredRows(store.model().tables[table], kKeys, 0).name);
    const std::string values = StoredRows(store.model().tables[table], kRowValues, 0).name;
    if (keys == by_name.end()) continue;
    if (!by_name.contains(values)) return Lacks({.name = values});
    BANYAN_RETURN_IF_ERROR(SeedTable(keys->second, by_name.at(values), store, table));
    any = true;
  }
  if (!any) {
    return absl::FailedPreconditionError("it has none of the tensors that the job declares");
  }
  for (uint32_t index = 0; index < store.blocks().size(); ++index) {
    const model::TensorSpec& tensor = store.model().tensors[store.blocks()[index].tensor];
    if (!is_there(tensor) && tensor.has_initial_value) return Lacks(tensor);
    if (!is_there(tensor) || store.blocks()[index].shard != store.shard()) continue;
    BANYAN_RETURN_IF_ERROR(SeedBlock(by_name.at(tensor.name), store, index));
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> ExportModel(CheckpointReader& checkpoint,
                                   const std::filesystem::path& model_file) {
  const Manifest& manifest = checkpoint.manifest();
  std::vector<model::StoredTensor> stored;
  absl::flat_hash_map<std::string_view, uint32_t> numbers;
  for (uint32_t index = 0; index < manifest.tensors.size(); ++index) {
    const model::TensorSpec& tensor = manifest.tensors[index].spec;
    if (checkpoint.PiecesOf(index).empty() && tensor.elements() > 0) continue;
    if (!model::CheckStorable(tensor.name).ok())
      return absl::DataLossError("a tensor's name is not allowed");
    stored.push_back({.name = tensor.name,
                      .dtype = std::string(model::DtypeOf(tensor.type)),
                      .shape = tensor.shape,
                      .bytes = tensor.bytes()});
    numbers[tensor.name] = index;
  }
  absl::flat_hash_map<std::string, std::pair<uint32_t, RowArray>> rows;
  for (uint32_t table = 0; table < manifest.tables.size(); ++table) {
    for (const RowArray array : {kKeys, kRowValues}) {
      stored.push_back(StoredRows(manifest.tables[table].spec, array, checkpoint.CountRows(table)));
      rows[stored.back().name] = {table, array};
    }
  }

  const auto unfinished =
      std::filesystem::path(model_file).concat(absl::StrCat(".", getpid(), ".part"));
  const absl::Cleanup remove = [&] { unlink(unfinished.c_str()); };
  BANYAN_ASSIGN_OR_RETURN(model::File file, model::File::Create(unfinished));
  // Hugging Face's loaders look for this format.
  BANYAN_RETURN_IF_ERROR(file.Append(model::LayOutSafetensors(
      stored, {{"format", "pt"}, {"rounds", absl::StrCat(manifest.rounds)}})));
  for (const model::StoredTensor& tensor : stored) {
    const auto table = rows.find(tensor.name);
    BANYAN_RETURN_IF_ERROR(
        table != rows.end()
            ? AppendRows(checkpoint, table->second.first, table->second.second, file)
            : AppendTensor(checkpoint, numbers.at(tensor.name), tensor, file));
  }
  BANYAN_RETURN_IF_ERROR(file.Sync());
  std::error_code error;
  std::filesystem::rename(unfinished, model_file, error);
  if (error) return model::FileError(error.value(), "write", model_file);
  return stored.size();
}

}  // namespace banyan::server
