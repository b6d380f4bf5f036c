// A Manifest says what a version of a feed consists of, apart from its bytes. One rank's share of a
// version is described in the same way.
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
    kFile,     // The entry is a whole file, such as a config, whose path is its name.
    kFraming,  // The entry is a header or an index of tensors that were published as files.
  };

  // Makes an entry of the kind kFile or kFraming.
  static Entry OfBytes(Kind kind, std::string name, uint64_t bytes);

  Kind kind = Kind::kTensor;
  std::string name;
  std::string dtype;  // The type is named as in safetensors.
  std::vector<int64_t> shape;
  // If set, this entry has the same bytes as entry `same_as`, as with tied weights, and is not
  // sent.
  std::optional<uint32_t> same_as;
  uint32_t file = 0;  // In a folder, a tensor or framing belongs to this one of Manifest::files.
  // A share's entry may cover only this part of a tensor. An empty `part` means the whole tensor.
  Box part;

  // The methods below, but for Check, need an entry that has passed Check.
  Box Grid() const;
  Box PartOrGrid() const { return part.empty() ? Grid() : part; }
  // Takes an interval of elements in each dimension, within the shape.
  absl::StatusOr<Box> BoxOf(std::span<const Interval> elements) const;
  std::vector<int64_t> ShapeOf(const Box& box) const;
  // Returns a hash that is the same for this tensor in other versions, within one process.
  uint64_t Identity() const;

  // Returns a name for messages, such as "tensor 'w'" or "file 'config.json'".
  std::string Label() const;
  absl::Status Check() const;
};

struct Manifest {
  // Returns only a manifest that has passed Check.
  static absl::StatusOr<Manifest> Decode(std::string_view bytes);
  std::string Encode() const;
  // Refuses, among other faults, the name of a file that would lie outside the version's folder.
  absl::Status Check() const;

  std::vector<Entry> entries;
  // With `is_folder`, the version was published as files. `files` lists those that hold its
  // tensors, and each consists of its own entries in their order.
  bool is_folder = false;
  std::vector<std::string> files;
  // Otherwise subscribers lay the tensors out, in files of at most this size unless it is 0.
  uint64_t max_shard_bytes = 0;
};

}  // namespace banyan::model
