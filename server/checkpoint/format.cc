#include "server/checkpoint/format.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "kernels/search.h"
#include "model/safetensors.h"

namespace banyan::server {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFormat = "banyan-checkpoint";
constexpr std::string_view kFolderPrefix = "round-";
constexpr uint64_t kMaxRounds = uint64_t{1} << 60;
constexpr std::array kArrayNames = {"values", "master", "moment1", "moment2", "rows"};
constexpr std::array kRowArrayNames = {"keys", "values", "moment1", "moment2"};

void Require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

uint64_t Number(const Json& json, uint64_t most = INT64_MAX) {
  Require(json.is_number_unsigned() && json.get<uint64_t>() <= most, "a number is out of range");
  return json.get<uint64_t>();
}

const Json::array_t& List(const Json& json, const char* key) {
  return json.at(key).get_ref<const Json::array_t&>();
}

std::vector<ElementRun> ReadAhead(const Json& piece, const model::Block& block) {
  std::vector<ElementRun> runs;
  if (!piece.contains("ahead")) return runs;
  for (const Json& pair : List(piece, "ahead")) {
    const ElementRun run{Number(pair.at(0)), Number(pair.at(1), block.offset + block.count)};
    Require(block.offset <= run.first && run.first < run.end, "a run lies outside its piece");
    runs.push_back(run);
  }
  return runs;
}

// The JSON library reports a missing key or a wrong type by throwing.
template <typename Read>
auto ReadJson(std::string_view text, Read read) -> decltype(read(Json())) {
  try {
    return read(Json::parse(text));
  } catch (const std::exception& error) {
    return absl::DataLossError(Printable(std::string_view(error.what()).substr(0, 200)));
  }
}

Manifest::Tensor ReadTensor(const Json& json) {
  const std::optional<kernels::ElementType> type =
      model::ElementTypeOf(json.at("dtype").get<std::string>());
  Require(type.has_value(), "a dtype is unknown");
  Manifest::Tensor tensor{{.name = json.at("name").get<std::string>(),
                           .type = type.value_or(kernels::ElementType()),
                           .exact = true},
                          json.at("optimizer").get<std::string>()};
  for (const Json& extent : List(json, "shape"))
    tensor.spec.shape.push_back(static_cast<int64_t>(Number(extent)));
  return tensor;
}

Manifest::Table ReadTable(const Json& json) {
  return {{.name = json.at("name").get<std::string>(),
           .width = static_cast<int64_t>(Number(json.at("width"))),
           .scale = json.at("scale").get<float>(),
           .seed = Number(json.at("seed"), UINT64_MAX)},
          json.at("optimizer").get<std::string>()};
}

using Spans = std::array<std::optional<ShardIndex::Span>, kStateArrays.size()>;

Spans ReadSpans(const Json& json, std::span<const char* const> names) {
  Spans spans;
  for (size_t array = 0; array < spans.size(); ++array) {
    if (!json.contains(names[array])) continue;
    const Json& span = json.at(names[array]);
    spans[array] = {Number(span.at("offset")),
                    static_cast<uint32_t>(Number(span.at("crc32c"), UINT32_MAX))};
  }
  return spans;
}

Json WithSpans(Json json, const Spans& spans, std::span<const char* const> names) {
  for (size_t array = 0; array < spans.size(); ++array) {
    if (const std::optional<ShardIndex::Span>& span = spans[array])
      json[names[array]] = {{"offset", span->offset}, {"crc32c", span->checksum}};
  }
  return json;
}

const char* OptimizerOf(const model::Model& model, uint32_t group) {
  if (model.optimizers.empty()) return "none";
  const kernels::OptimizerSettings::Kind kind = model.optimizers[group].kind;
  if (kind == kernels::OptimizerSettings::Kind::kSgd) return "sgd";
  return kind == kernels::OptimizerSettings::Kind::kAdagrad ? "adagrad" : "adam";
}

}  // namespace

Manifest Manifest::Of(const model::Model& model) {
  Manifest manifest;
  for (const model::TensorSpec& tensor : model.tensors) {
    if (!tensor.scratch) manifest.tensors.push_back({tensor, OptimizerOf(model, tensor.group)});
  }
  for (const model::TableSpec& table : model.tables)
    manifest.tables.push_back({table, OptimizerOf(model, table.group)});
  return manifest;
}

absl::StatusOr<Manifest> Manifest::Parse(std::string_view text) {
  return ReadJson(text, [](const Json& json) -> absl::StatusOr<Manifest> {
    Require(json.at("format").get<std::string>() == kFormat, "it is not Banyan's");
    if (const uint64_t version = Number(json.at("version")); version != kCheckpointVersion) {
      return absl::FailedPreconditionError(absl::StrCat(
          "it has format version ", version, ", and this Banyan reads up to ", kCheckpointVersion));
    }
    Manifest manifest{.job = json.at("job").get<std::string>(),
                      .rounds = Number(json.at("rounds"), kMaxRounds)};
    Require(absl::SimpleHexAtoi(json.value("run", "0"), &manifest.run), "its run is no number");
    manifest.not_finite = json.value("not_finite", "");
    model::Model model;
    for (const Json& tensor : List(json, "tensors")) {
      model.tensors.push_back(manifest.tensors.emplace_back(ReadTensor(tensor)).spec);
    }
    for (const Json& table : json.contains("tables") ? List(json, "tables") : Json::array_t()) {
      model.tables.push_back(manifest.tables.emplace_back(ReadTable(table)).spec);
      model.optimizers.resize(1);
    }
    if (const absl::Status valid = model::Validate(model); !valid.ok())
      return absl::DataLossError(valid.message());
    for (const Json& checksum : List(json, "shards"))
      manifest.index_checksums.push_back(Number(checksum, UINT32_MAX));
    return manifest;
  });
}

std::string Manifest::Text() const {
  nlohmann::ordered_json json = {
      {"format", kFormat}, {"version", kCheckpointVersion}, {"job", job},
      {"rounds", rounds},  {"shards", index_checksums},     {"tensors", Json::array()}};
  if (run != 0) json["run"] = absl::StrFormat("%016x", run);
  if (!not_finite.empty()) json["not_finite"] = not_finite;
  for (const auto& [spec, optimizer] : tensors) {
    json["tensors"].push_back({{"name", spec.name},
                               {"dtype", model::DtypeOf(spec.type)},
                               {"shape", spec.shape},
                               {"optimizer", optimizer}});
  }
  for (const auto& [spec, optimizer] : tables) {
    json["tables"].push_back({{"name", spec.name},
                              {"width", spec.width},
                              {"scale", spec.scale},
                              {"seed", spec.seed},
                              {"optimizer", optimizer}});
  }
  return json.dump() + "\n";
}

absl::StatusOr<ShardIndex> ShardIndex::Parse(std::string_view text, const Manifest& manifest,
                                             uint32_t shard) {
  return ReadJson(text, [&](const Json& json) -> absl::StatusOr<ShardIndex> {
    ShardIndex index;
    for (size_t array = 0; array < index.files.size(); ++array) {
      if (!json.at("files").contains(kArrayNames[array])) continue;
      const Json& file = json.at("files").at(kArrayNames[array]);
      index.files[array] = {Number(file.at("bytes")), Number(file.at("header_bytes")),
                            static_cast<uint32_t>(Number(file.at("header_crc32c"), UINT32_MAX))};
    }
    for (const Json& in : List(json, "pieces")) {
      const auto tensor = static_cast<uint32_t>(Number(in.at("tensor"), UINT32_MAX));
      const uint64_t elements = manifest.tensors.at(tensor).spec.elements();
      const uint64_t first = Number(in.at("first"), elements);
      Piece& piece = index.pieces.emplace_back(
          model::Block{tensor, shard, first, Number(in.at("count"), elements - first)},
          Number(in.at("steps")));
      piece.ahead = ReadAhead(in, piece.block);
      piece.arrays = ReadSpans(in, kArrayNames);
    }
    for (size_t table = 0; table < manifest.tables.size(); ++table) {
      const Json& in = List(json, "tables").at(table);
      const Rows& rows = index.tables.emplace_back(
          Number(in.at("rows"), UINT32_MAX), Number(in.at("steps")), ReadSpans(in, kRowArrayNames));
      Require(rows.count == 0 || (rows.arrays[kKeys] && rows.arrays[kRowValues]),
              "a table's rows are missing");
    }
    if (json.contains("progress")) {
      const Json& in = json.at("progress");
      index.progress = {Number(in.at("steps")), Number(in.at("first_own_round")),
                        in.at("mid_step").get<bool>(), in.at("from_file").get<bool>(),
                        in.at("loading").get<bool>()};
    }
    index.not_finite = json.value("not_finite", "");
    return index;
  });
}

std::string ShardIndex::Text() const {
  Json json = {{"files", Json::object()}, {"pieces", Json::array()}};
  for (size_t array = 0; array < files.size(); ++array) {
    const FileFacts& file = files[array];
    if (file.bytes == 0) continue;
    json["files"][kArrayNames[array]] = {{"bytes", file.bytes},
                                         {"header_bytes", file.header_bytes},
                                         {"header_crc32c", file.header_checksum}};
  }
  for (const auto& [block, steps, ahead, arrays] : pieces) {
    Json piece = {{"tensor", block.tensor},
                  {"first", block.offset},
                  {"count", block.count},
                  {"steps", steps}};
    for (const ElementRun& run : ahead) piece["ahead"].push_back({run.first, run.end});
    json["pieces"].push_back(WithSpans(std::move(piece), arrays, kArrayNames));
  }
  for (const auto& [count, steps, arrays] : tables)
    json["tables"].push_back(
        WithSpans({{"rows", count}, {"steps", steps}}, arrays, kRowArrayNames));
  if (!not_finite.empty()) json["not_finite"] = not_finite;
  if (progress) {
    json["progress"] = {{"steps", progress->steps},
                        {"first_own_round", progress->first_own_round},
                        {"mid_step", progress->mid_step},
                        {"from_file", progress->from_file},
                        {"loading", progress->loading}};
  }
  return json.dump() + "\n";
}

bool AllFinite(kernels::ElementType type, std::string_view bytes) {
  return !kernels::IsComputable(type) ||
         std::isfinite(kernels::LargestMagnitude(type, bytes.data(),
                                                 bytes.size() / kernels::ElementSize(type)));
}

std::string DescribeNotFinite(std::string_view name) {
  return Quoted(name) + " has values that are not finite (NaN or infinity)";
}

uint32_t Checksum(std::string_view bytes, uint32_t before) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{before}, bytes));
}

std::string ChecksumText(uint32_t checksum) { return absl::StrFormat("%08x\n", checksum); }

std::string IndexName(uint32_t shard) { return absl::StrFormat("shard-%04d.json", shard); }

std::string ArrayFileName(uint32_t shard, size_t file) {
  return absl::StrFormat("shard-%04d.%s.safetensors", shard, kArrayNames[file]);
}

model::StoredTensor StoredRows(const model::TableSpec& table, RowArray array, uint64_t rows) {
  model::StoredTensor stored{
      .name = absl::StrCat(table.name, ".", kRowArrayNames[array]),
      .dtype = array == kKeys ? "I64" : "F32",
      .shape = {static_cast<int64_t>(rows)},
      .bytes = rows * (array == kKeys ? sizeof(uint64_t) : table.row_bytes())};
  if (array != kKeys) stored.shape.push_back(table.width);
  return stored;
}

std::string FolderName(uint64_t rounds) {
  return absl::StrFormat("%s%012d", kFolderPrefix, rounds);
}

absl::StatusOr<std::vector<uint64_t>> ListCheckpoints(const std::filesystem::path& folder) {
  BANYAN_ASSIGN_OR_RETURN(const std::vector<std::string> names, model::NamesInFolder(folder));
  std::vector<uint64_t> found;
  for (const std::string& name : names) {
    uint64_t rounds = 0;
    if (name.starts_with(kFolderPrefix) &&
        absl::SimpleAtoi(name.substr(kFolderPrefix.size()), &rounds) &&
        name == FolderName(rounds)) {
      found.push_back(rounds);
    }
  }
  std::ranges::sort(found, std::greater());
  return found;
}

}  // namespace banyan::server
