// What a version of a feed consists of, apart from its bytes. One rank's share of a version is
// described in the same way.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/units.h"
#include "model/box.h"

namespace banyan::model {

inline constexpr size_t kMaxEntries = 1'500'000;
inline constexpr size_t kMaxManifestBytes = 60 * kMiB;
inline constexpr size_t kMaxFiles = 4096;

struct Entry {
  enum class Kind : uint8_t {
    kTensor,
    kFile,     // It is a whole file, such as a config, whose path is its name.
    kFraming,  // It is a header or an index of tensors that were published as files.
  };

  // This is for the two kinds that are no tensors.
  static Entry OfBytes(Kind kind, std::string name, uint64_t bytes);

  Kind kind = Kind::kTensor;
  std::string name;
  std::string dtype;  // It has the name that safetensors gives it.
  std::vector<int64_t> shape;
  // It is set where an earlier or later entry has the same bytes, as tied weights do. Only that
  // one travels.
  std::optional<uint32_t> same_as;
  uint32_t file = 0;  // It counts for tensors and framing, where the manifest is of a folder.
  // A share's entry may be of only this part of a tensor. It is empty for the whole.
  Box part;

  // The rest are for an entry that has passed Check.
  Box Grid() const;
  Box PartOrGrid() const { return part.empty() ? Grid() : part; }
  // Takes an interval of elements in each dimension, within the shape.
  absl::StatusOr<Box> BoxOf(std::span<const Interval> elements) const;
  std::vector<int64_t> ShapeOf(const Box& box) const;
  // It is the same for this tensor in other versions, within one process.
  uint64_t Identity() const;

  // "tensor 'w'", or "file 'config.json'".
  std::string Label() const;
  absl::Status Check() const;
};

struct Manifest {
  // It gives only a manifest that has passed Check.
  static absl::StatusOr<Manifest> Decode(std::string_view bytes);
  std::string Encode() const;
  // It refuses, among others, the name of a file that would lie outside the version's folder.
  absl::Status Check() const;

  std::vector<Entry> entries;
  // It was published as files. Those that hold its tensors are listed here, and each consists of
  // its own entries in their order.
  bool is_folder = false;
  std::vector<std::string> files;
  // Otherwise subscribers lay the tensors out, in files of at most this size unless it is 0.
  uint64_t max_shard_bytes = 0;
};

}  // namespace banyan::model
