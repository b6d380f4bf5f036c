#include "cli/workloads/idx.h"

#include <endian.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <memory>
#include <span>

#include "base/status.h"
#include "base/units.h"

namespace banyan::cli {
namespace {

constexpr uint32_t kMaxItems = 5'000'000;

// zlib reads gzipped and plain files alike.
using File = std::unique_ptr<gzFile_s, decltype(&gzclose)>;

absl::Status ReadExactly(const File& file, std::span<uint8_t> bytes) {
  if (gzfread(bytes.data(), 1, bytes.size(), file.get()) == bytes.size()) return absl::OkStatus();
  int error = Z_OK;
  gzerror(file.get(), &error);
  return Invalid(error == Z_OK || error == Z_BUF_ERROR ? "the file is cut short"
                                                       : "the file is damaged");
}

absl::StatusOr<uint32_t> ReadBigEndian(const File& file) {
  std::array<uint8_t, 4> bytes{};
  BANYAN_RETURN_IF_ERROR(ReadExactly(file, bytes));
  return be32toh(std::bit_cast<uint32_t>(bytes));
}

// The header is a type (8 for bytes), a number of dimensions, and each dimension's size.
absl::StatusOr<std::vector<uint8_t>> ReadIdx(const std::string& path, bool images) {
  const File file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return Invalid(absl::ErrnoToStatus(errno, "cannot open it").message());
  BANYAN_ASSIGN_OR_RETURN(const uint32_t magic, ReadBigEndian(file));
  if (magic != (images ? 0x803U : 0x801U)) {
    return Invalid("it is not an IDX file of ", images ? "images" : "labels");
  }
  BANYAN_ASSIGN_OR_RETURN(const uint32_t items, ReadBigEndian(file));
  if (items == 0 || items > kMaxItems) {
    return Invalid("it has ", items, " items, and must have 1 to ", kMaxItems);
  }
  if (images) {
    BANYAN_ASSIGN_OR_RETURN(const uint32_t rows, ReadBigEndian(file));
    BANYAN_ASSIGN_OR_RETURN(const uint32_t columns, ReadBigEndian(file));
    if (rows != 28 || columns != 28)
      return Invalid("its images are ", rows, "x", columns, ", not 28x28");
  }
  // The file is read in steps, so that a header that lies costs no memory.
  const size_t total = size_t{items} * (images ? kImagePixels : 1);
  std::vector<uint8_t> bytes;
  while (bytes.size() < total) {
    const size_t done = bytes.size();
    bytes.resize(std::min(total, done + 64 * kMiB));
    BANYAN_RETURN_IF_ERROR(ReadExactly(file, std::span(bytes).subspan(done)));
  }
  // Reading past the end also makes zlib compare its checksum.
  if (gzgetc(file.get()) != -1) return Invalid("it is longer than its header says");
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error != Z_OK) return Invalid("the file is damaged");
  return bytes;
}

absl::StatusOr<std::vector<uint8_t>> Load(const std::filesystem::path& folder,
                                          std::string_view part, bool images) {
  const std::string stem = absl::StrCat(part, images ? "-images" : "-labels");
  const std::string_view kind = images ? "idx3-ubyte" : "idx1-ubyte";
  // Some unpackers put a dot where the published names have a dash.
  for (const std::string& name :
       {absl::StrCat(stem, "-", kind), absl::StrCat(stem, "-", kind, ".gz"),
        absl::StrCat(stem, ".", kind)}) {
    const std::string path = folder / name;
    if (std::error_code error; !std::filesystem::is_regular_file(path, error)) continue;
    return WithContext(ReadIdx(path, images), path);
  }
  return Invalid(folder.string(), " has no ", stem, "-", kind, ", plain or with .gz");
}

absl::StatusOr<LabelledImages> LoadPart(const std::string& folder, std::string_view part) {
  LabelledImages set;
  BANYAN_ASSIGN_OR_RETURN(set.pixels, Load(folder, part, true));
  BANYAN_ASSIGN_OR_RETURN(set.labels, Load(folder, part, false));
  if (set.pixels.size() != set.labels.size() * kImagePixels) {
    return Invalid(folder, ": the ", part, " files have ", set.pixels.size() / kImagePixels,
                   " images but ", set.labels.size(), " labels");
  }
  if (const int label = std::ranges::max(set.labels); label >= kClasses) {
    return Invalid(folder, ": the ", part, " labels include ", label, ", and must be below ",
                   kClasses);
  }
  return set;
}

}  // namespace

absl::StatusOr<DataSet> LoadDataSet(const std::string& folder) {
  DataSet data;
  BANYAN_ASSIGN_OR_RETURN(data.train, LoadPart(folder, "train"));
  BANYAN_ASSIGN_OR_RETURN(data.test, LoadPart(folder, "t10k"));
  return data;
}

}  // namespace banyan::cli
