#include "feed/arrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <array>
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/collect.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "model/model_folder.h"
#include "net/wire/frame.h"
#include "proto/manifest.pb.h"

namespace banyan::feed {
namespace {

using Kind = model::Entry::Kind;

// Taken is what the subscriber takes of one entry.
struct Taken {
  const model::Entry* entry;
  uint32_t origin;  // The bytes travel under this entry, which differs for a tied tensor.
  model::Box box;
  Arrangement::Place place;
};

// A folder may have its weights again in other forms, which nobody who selects can want whole.
bool IsOtherWeights(std::string_view name) {
  constexpr std::array<std::string_view, 9> kEndings = {
      ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx"};
  constexpr std::array<std::string_view, 7> kStarts = {
      "model", "pytorch_model", "tf_model", "flax_model", "consolidated", "original/", "onnx/"};
  name = absl::StripSuffix(name, model::kIndexEnding);
  return std::ranges::any_of(kStarts,
                             [&](std::string_view each) { return name.starts_with(each); }) &&
         std::ranges::any_of(kEndings, [&](std::string_view each) { return name.ends_with(each); });
}

bool HasTensorBytes(const std::vector<Taken>& taken) {
  return std::ranges::any_of(taken, [](const Taken& each) {
    return each.entry->kind == Kind::kTensor && model::Volume(each.box) > 0;
  });
}

absl::StatusOr<std::vector<Taken>> Take(const model::Manifest& manifest,
                                        const std::optional<net::Document>& selection) {
  proto::Selection chosen;
  if (selection && (!chosen.ParseFromString(selection->body()) ||
                    chosen.tensors_size() != std::ssize(manifest.entries)))
    return net::ProtocolError("a selection is of other tensors");
  std::vector<Taken> taken;
  for (uint32_t index = 0; index < manifest.entries.size(); ++index) {
    const model::Entry& entry = manifest.entries[index];
    model::Box box = entry.Grid();
    if (selection && entry.kind == Kind::kFile && IsOtherWeights(entry.name)) continue;
    if (selection && entry.kind != Kind::kFile) {
      const auto& ends = chosen.tensors(static_cast<int>(index)).box();
      if (ends.empty() || entry.kind == Kind::kFraming) continue;
      box.clear();
      for (int at = 0; at + 1 < ends.size(); at += 2)
        box.push_back({std::min(ends[at], ends[at + 1]), ends[at + 1]});
      if (!model::Contains(entry.Grid(), box))
        return Invalid(entry.Label(), ": the selection lies outside it");
    }
    taken.push_back({&entry, entry.same_as.value_or(index), std::move(box)});
  }
  return taken;
}

// A header takes at most this much for the tensor. JSON may write a byte of a name as six.
uint64_t HeaderBytesFor(const model::Entry& entry) {
  const auto is_escaped = [](unsigned char each) {
    return each < ' ' || each == '"' || each == '\\';
  };
  return entry.name.size() + 5 * std::ranges::count_if(entry.name, is_escaped) +
         entry.dtype.size() + absl::StrJoin(entry.shape, ",").size() + 72;
}

std::vector<std::vector<Taken*>> DivideIntoShards(std::vector<Taken>& taken, uint64_t max_bytes) {
  std::vector<std::vector<Taken*>> shards(1);
  uint64_t bytes = 0;
  uint64_t header_bytes = 0;
  for (Taken& each : taken) {
    if (each.entry->kind != Kind::kTensor) continue;
    const uint64_t own = model::Volume(each.box);
    const uint64_t own_header = HeaderBytesFor(*each.entry);
    if (!shards.back().empty() && ((max_bytes > 0 && bytes + own > max_bytes) ||
                                   header_bytes + own_header > model::kMaxHeaderBytes - kKiB)) {
      shards.emplace_back();
      bytes = header_bytes = 0;
    }
    shards.back().push_back(&each);
    bytes += own;
    header_bytes += own_header;
  }
  return shards;
}

// The names are those under which Hugging Face's libraries look for a model or an adapter.
void LayOutWeights(std::vector<Taken>& taken, uint64_t max_shard_bytes,
                   std::vector<Arrangement::File>& files) {
  const auto has_file = [&](std::string_view name) {
    return std::ranges::any_of(taken, [&](const Taken& each) {
      return each.entry->kind == Kind::kFile && each.entry->name == name;
    });
  };
  const std::string_view stem =
      has_file("adapter_config.json") && !has_file("config.json") ? "adapter_model" : "model";
  const std::vector<std::vector<Taken*>> shards = DivideIntoShards(taken, max_shard_bytes);
  Json::object_t weight_map;
  if (shards.size() > 1) weight_map.reserve(taken.size());
  uint64_t total = 0;
  for (const std::vector<Taken*>& shard : shards) {
    const std::string name =
        shards.size() == 1
            ? absl::StrCat(stem, ".safetensors")
            : absl::StrFormat("%s-%05d-of-%05d.safetensors", stem, files.size() + 1, shards.size());
    std::vector<model::StoredTensor> stored;
    absl::flat_hash_map<std::string_view, Taken*> by_name;
    uint64_t bytes = 0;
    for (Taken* each : shard) {
      const model::Entry& entry = *each->entry;
      stored.push_back(
          {entry.name, entry.dtype, entry.ShapeOf(each->box), 0, model::Volume(each->box)});
      by_name[entry.name] = each;
      bytes += stored.back().bytes;
      // The names are distinct, and inserting one by its key would search all the others.
      if (shards.size() > 1) weight_map.emplace_back(entry.name, name);
    }
    // Loaders such as Hugging Face's insist on this entry.
    std::string header = model::LayOutSafetensors(stored, {{"format", "pt"}});
    for (const model::StoredTensor& tensor : stored)
      by_name.at(tensor.name)->place = {static_cast<uint32_t>(files.size()), tensor.offset};
    files.push_back({name, header.size() + bytes, std::move(header)});
    total += bytes;
  }
  if (shards.size() == 1) return;
  std::string index =
      Json{{"metadata", {{"total_size", total}}}, {"weight_map", std::move(weight_map)}}.dump() +
      "\n";
  files.push_back(
      {absl::StrCat(stem, ".safetensors", model::kIndexEnding), index.size(), std::move(index)});
}

// The listing is written as text, since a million tensors would take too much memory as one JSON
// value. A subscriber that restarts compares it with its folder's byte for byte.
std::string ListTensors(const std::vector<Taken>& taken,
                        const std::vector<Arrangement::File>& files) {
  const std::vector<std::string> file_names =
      Collect(files, [](const Arrangement::File& file) { return Json(file.name).dump(); });
  std::string listing;
  for (const auto& [entry, origin, box, place] : taken) {
    if (entry->kind != Kind::kTensor) continue;
    absl::StrAppend(&listing, listing.empty() ? "[" : ",\n[", Json(entry->name).dump(), ",\"",
                    entry->dtype, "\",[", absl::StrJoin(entry->ShapeOf(box), ","), "],",
                    file_names[place.file], ",", place.offset, ",", model::Volume(box), "]");
  }
  return absl::StrCat("[", listing, "]\n");
}

}  // namespace

net::Document Arrangement::EncodeSelection(const Selection& selection) {
  proto::Selection encoded;
  for (const std::optional<model::Box>& box : selection) {
    proto::Selection::Tensor& tensor = *encoded.add_tensors();
    for (const auto [first, end] : box.value_or(model::Box())) {
      tensor.add_box(first);
      tensor.add_box(end);
    }
  }
  return net::Document(encoded.SerializeAsString());
}

absl::StatusOr<ArrangementPtr> Arrangement::Of(net::Document manifest,
                                               std::optional<net::Document> selection) {
  BANYAN_ASSIGN_OR_RETURN(const model::Manifest decoded, model::Manifest::Decode(manifest.body()));
  BANYAN_ASSIGN_OR_RETURN(std::vector<Taken> taken, Take(decoded, selection));
  auto made = std::make_shared<Arrangement>(std::move(manifest), std::move(selection));
  made->only_looks = made->selection && !HasTensorBytes(taken);
  if (made->only_looks)
    std::erase_if(taken, [](const Taken& each) { return each.entry->kind == Kind::kFile; });
  std::vector<File>& files = made->files;
  const bool lays_out = made->selection || !decoded.is_folder;
  if (lays_out) LayOutWeights(taken, decoded.max_shard_bytes, files);
  for (size_t file = 0; !lays_out && file < decoded.files.size(); ++file)
    files.push_back({decoded.files[file]});
  const auto weights = std::ssize(files);
  for (Taken& each : taken) {
    const model::Entry& entry = *each.entry;
    if (entry.kind == Kind::kFile) {
      const auto is_in_the_way = [&](const File& file) {
        return entry.name == file.name || entry.name.starts_with(file.name + "/");
      };
      if (std::any_of(files.begin(), files.begin() + weights, is_in_the_way))
        return Invalid(entry.Label(), " has the name of the file for the version's tensors");
      each.place = {static_cast<uint32_t>(files.size()), 0};
      files.push_back({entry.name, model::Volume(each.box)});
    } else if (!lays_out) {
      each.place = {entry.file, files[entry.file].bytes};
      files[entry.file].bytes += model::Volume(each.box);
    }
  }
  made->listing = ListTensors(taken, files);

  std::vector<uint32_t> order(taken.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) { return taken[index].origin; });
  std::vector<uint32_t> part_of(taken.size());
  model::Regions wanted;
  for (const uint32_t index : order) {
    const Taken& each = taken[index];
    part_of[index] = made->parts.size();
    made->parts.push_back({each.origin, each.box, each.entry->Identity()});
    made->places.push_back(each.place);
    if (model::Volume(each.box) > 0) wanted.push_back({each.origin, each.box});
  }
  for (size_t index = 0; index < taken.size(); ++index) {
    if (taken[index].entry->kind == Kind::kTensor) made->tensors.push_back(part_of[index]);
  }
  made->wanted = ListOnce(std::move(wanted));
  return made;
}

uint64_t Arrangement::bytes() const {
  uint64_t total = 0;
  for (const File& file : files) total += file.bytes;
  return total;
}

net::Document ListOnce(model::Regions regions) {
  const model::Want want{0, std::move(regions)};
  return net::Document(model::EncodeRegions(model::Overlay({&want, 1})[{0}]));
}

}  // namespace banyan::feed
