#include "model/manifest.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text.h"
#include "model/model.h"
#include "model/safetensors.h"
#include "proto/manifest.pb.h"

namespace banyan::model {
namespace {

constexpr size_t kMaxPathPartBytes = 255;
constexpr uint64_t kBitsInByte = 8;

absl::Status CheckPath(const std::string& path) {
  const auto is_plain = [](std::string_view part) {
    return !part.empty() && part != "." && part != ".." && part.size() <= kMaxPathPartBytes;
  };
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  if (path.size() <= kMaxTensorNameBytes && Printable(path) == path &&
      std::ranges::all_of(parts, is_plain))
    return absl::OkStatus();
  return Invalid("file ", Quoted(path), ": a name must be a printable path of at most ",
                 kMaxTensorNameBytes, " bytes that stays within the version's folder");
}

absl::Status CheckPaths(const std::vector<const std::string*>& paths) {
  if (paths.size() > kMaxFiles)
    return Invalid(paths.size(), " files are more than the limit of ", kMaxFiles);
  absl::flat_hash_set<std::string_view> all;
  for (const std::string* path : paths) {
    BANYAN_RETURN_IF_ERROR(CheckPath(*path));
    if (!all.insert(*path).second) return Invalid("file ", Quoted(*path), " is given twice");
  }
  for (const std::string* path : paths) {
    for (size_t end = path->find('/'); end != std::string::npos; end = path->find('/', end + 1)) {
      if (const std::string_view folder(path->data(), end); all.contains(folder))
        return Invalid(Quoted(folder), " is given as a file and as a folder");
    }
  }
  return absl::OkStatus();
}

uint64_t BitsOf(const Entry& entry) { return DtypeBits(entry.dtype).value_or(kBitsInByte); }

// Elements that are smaller than a byte may leave rows that do not end at a byte.
bool HasWholeRows(const Entry& entry) {
  return entry.shape.empty() || entry.shape.back() * BitsOf(entry) % kBitsInByte == 0;
}

}  // namespace

Entry Entry::OfBytes(Kind kind, std::string name, uint64_t bytes) {
  return {kind, std::move(name), "U8", {static_cast<int64_t>(bytes)}};
}

Box Entry::Grid() const {
  Box grid;
  for (const int64_t extent : shape) grid.push_back({0, static_cast<uint64_t>(extent)});
  if (grid.empty() || !HasWholeRows(*this)) grid = {{0, Volume(grid)}};
  grid.back().end = grid.back().end * BitsOf(*this) / kBitsInByte;
  return grid;
}

absl::StatusOr<Box> Entry::BoxOf(std::span<const Interval> elements) const {
  if (elements.size() != shape.size())
    return Invalid(Label(), ": a part of it needs ", Counted(shape.size(), "dimension"));
  bool whole = true;
  for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
    const auto [first, end] = elements[dimension];
    const auto extent = static_cast<uint64_t>(shape[dimension]);
    if (first > end || end > extent) {
      return Invalid(Label(), ": the part ", first, ":", end, " lies outside its dimension ",
                     dimension, ", which has ", extent);
    }
    whole &= end - first == extent;
  }
  if (whole) return Grid();
  Box box(elements.begin(), elements.end());
  const Interval bits{box.back().first * BitsOf(*this), box.back().end * BitsOf(*this)};
  if (!HasWholeRows(*this) || bits.first % kBitsInByte != 0 || bits.end % kBitsInByte != 0)
    return Invalid(Label(), ": a part of it must begin and end at whole bytes");
  box.back() = {bits.first / kBitsInByte, bits.end / kBitsInByte};
  return box;
}

std::vector<int64_t> Entry::ShapeOf(const Box& box) const {
  if (box == Grid()) return shape;
  std::vector<int64_t> extents;
  for (const Interval& interval : box) extents.push_back(static_cast<int64_t>(interval.size()));
  extents.back() = static_cast<int64_t>(box.back().size() * kBitsInByte / BitsOf(*this));
  return extents;
}

uint64_t Entry::Identity() const { return absl::HashOf(kind, name, dtype, shape); }

std::string Entry::Label() const {
  return (kind == Kind::kTensor ? "tensor " : "file ") + Quoted(name);
}

absl::Status Entry::Check() const {
  if (!DtypeBits(dtype)) return Invalid(Label(), ": its type ", Quoted(dtype), " is unknown");
  if (kind == Kind::kTensor &&
      (name.empty() || name.size() > kMaxTensorNameBytes || !CheckStorable(name).ok())) {
    return Invalid(Label(), ": a name must be 1 to ", kMaxTensorNameBytes,
                   " bytes of UTF-8, and not __metadata__");
  }
  if (shape.size() > kMaxDimensions)
    return Invalid(Label(), ": it has more than ", kMaxDimensions, " dimensions");
  // A dimension of 0 must not hide others whose product overflows.
  auto bound = static_cast<double>(BitsOf(*this));
  uint64_t bits = BitsOf(*this);
  for (const int64_t extent : shape) {
    if (extent < 0) return Invalid(Label(), ": it has a negative dimension, ", extent);
    bound *= static_cast<double>(std::max<int64_t>(extent, 1));
    bits *= extent;
  }
  if (bound > static_cast<double>(kMaxModelBytes * kBitsInByte))
    return Invalid(Label(), ": it is larger than the limit of ", FormatSize(kMaxModelBytes));
  if (bits % kBitsInByte != 0) return Invalid(Label(), ": it does not end at a whole byte");
  const auto is_reversed = [](const Interval& interval) { return interval.first > interval.end; };
  if (!part.empty() && (std::ranges::any_of(part, is_reversed) || !Contains(Grid(), part)))
    return Invalid(Label(), ": a part lies outside it");
  return absl::OkStatus();
}

absl::Status Manifest::Check() const {
  if (entries.size() > kMaxEntries)
    return Invalid(entries.size(), " tensors are more than the limit of ", kMaxEntries);
  std::vector<const std::string*> paths;
  paths.reserve(files.size());
  for (const std::string& file : files) paths.push_back(&file);
  for (const Entry& entry : entries) {
    BANYAN_RETURN_IF_ERROR(entry.Check());
    if (entry.kind == Entry::Kind::kFile) {
      paths.push_back(&entry.name);
    } else if (entry.kind > Entry::Kind::kFraming ||
               (is_folder ? entry.file >= files.size() : entry.kind != Entry::Kind::kTensor)) {
      return Invalid(entry.Label(), " belongs to no file");
    }
    if (!entry.same_as) continue;
    const Entry* const origin =
        *entry.same_as < entries.size() ? &entries[*entry.same_as] : nullptr;
    if (origin == nullptr || origin->same_as || origin->dtype != entry.dtype ||
        origin->shape != entry.shape || origin->part != entry.part)
      return Invalid(entry.Label(), " is tied to no tensor of its type and shape");
  }
  return CheckPaths(paths);
}

std::string Manifest::Encode() const {
  proto::Manifest out;
  const Entry none;
  const Entry* last = &none;
  for (const Entry& entry : entries) {
    proto::Manifest::Entry& written = *out.add_entries();
    const size_t shared = std::ranges::mismatch(entry.name, last->name).in1 - entry.name.begin();
    written.set_kind(static_cast<uint32_t>(entry.kind));
    written.set_name_shared(shared);
    written.set_name_rest(std::string_view(entry.name).substr(shared));
    if (entry.dtype != last->dtype) written.set_dtype(entry.dtype);
    written.mutable_shape()->Assign(entry.shape.begin(), entry.shape.end());
    if (entry.same_as) written.set_same_as(*entry.same_as);
    written.set_file(entry.file);
    for (const auto [first, end] : entry.part) {
      written.add_box(first);
      written.add_box(end);
    }
    last = &entry;
  }
  out.mutable_files()->Assign(files.begin(), files.end());
  out.set_is_folder(is_folder);
  out.set_max_shard_bytes(max_shard_bytes);
  return out.SerializeAsString();
}

absl::StatusOr<Manifest> Manifest::Decode(std::string_view bytes) {
  proto::Manifest in;
  if (!in.ParseFromString(bytes)) return absl::DataLossError("a list of tensors is malformed");
  Manifest manifest{.is_folder = in.is_folder(),
                    .files = {in.files().begin(), in.files().end()},
                    .max_shard_bytes = in.max_shard_bytes()};
  manifest.entries.reserve(in.entries_size());
  const Entry none;
  const Entry* last = &none;
  for (const proto::Manifest::Entry& read : in.entries()) {
    Entry entry{
        .kind = static_cast<Entry::Kind>(read.kind()),
        .name = last->name.substr(0, std::min<size_t>(read.name_shared(), kMaxTensorNameBytes)) +
                read.name_rest(),
        .dtype = read.dtype().empty() ? last->dtype : read.dtype(),
        .shape = {read.shape().begin(), read.shape().end()},
        .same_as = read.has_same_as() ? std::optional(read.same_as()) : std::nullopt,
        .file = read.file()};
    for (int index = 0; index + 1 < read.box_size(); index += 2)
      entry.part.push_back({read.box(index), read.box(index + 1)});
    last = &manifest.entries.emplace_back(std::move(entry));
  }
  BANYAN_RETURN_IF_ERROR(manifest.Check());
  return manifest;
}

}  // namespace banyan::model
