// A MappedFile is read and written as memory. Its pages stay mapped, so a file that is used for a
// second version takes no page faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "model/box.h"
#include "model/file.h"

namespace banyan::feed {

class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Map(model::File file, bool writable);
  MappedFile(MappedFile&&) = default;
  MappedFile& operator=(MappedFile&&) = default;
  ~MappedFile();

  const model::File& file() const { return mapping_->file; }
  std::byte* data() const { return mapping_->data; }

  // Call Prepare before writing these bytes. It allocates room for them, so that a full disk is an
  // error and no signal, and keeps the disk close behind the writer.
  absl::Status Prepare(model::Interval bytes);
  // Ends the writing, and waits for the disk.
  absl::Status Seal();
  // Returns false once another program has written to the sealed file, which must then not be read.
  bool intact() const { return file().Revision() == revision_; }
  // Returns whether the file may be written again without anybody seeing that.
  bool IsReusable() const { return writable_ && file().IsUnshared(); }

 private:
  struct Mapping {
    ~Mapping();

    model::File file;
    std::byte* data = nullptr;
  };

  MappedFile(std::unique_ptr<Mapping> mapping, bool writable);

  std::unique_ptr<Mapping> mapping_;
  bool writable_;
  std::pair<int64_t, int64_t> revision_;
  std::vector<bool> allocated_;  // Each extent has one element.
  uint64_t written_ = 0;
};

}  // namespace banyan::feed
