// The files of a one-shard checkpoint, end to end. The outer checksums are made to fit, so that
// changes reach the parsers. The values' file also serves as a model to start from.

#include <unistd.h>

#include <fstream>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "model/safetensors.h"
#include "server/checkpoint/convert.h"
#include "server/checkpoint/writer.h"
#include "tests/fuzz/target.h"

namespace banyan::fuzz {

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSeparator = "@FILE@";
constexpr std::string_view kIndexChecksum = "@INDEX@";

const fs::path& Scratch() {
  static const struct Folder {
    ~Folder() { fs::remove_all(path); }
    fs::path path = fs::path(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp") /
                    absl::StrCat("banyan-fuzz-", std::random_device()());
  } folder;
  return folder.path;
}

std::vector<std::string> Names() {
  std::vector<std::string> names = {std::string(server::kManifestName), server::IndexName(0)};
  for (const server::StateArray array : server::kStateArrays)
    names.push_back(server::ArrayFileName(0, array));
  return names;
}

server::BlockStore::Options Options() {
  return {{{{.name = "w", .shape = {2, 3}},
            {.name = "h", .type = kernels::ElementType::kFloat16, .shape = {3}}},
           {{}}},
          {1}};
}

}  // namespace

std::vector<std::string> Seeds() {
  server::BlockStore store(Options());
  for (uint32_t block = 0; block < store.blocks().size(); ++block) {
    for (const server::StateArray array : {server::kValues, server::kFirstMoment})
      store.ArrayToChange(block, array).value()[0] = std::byte{1};
  }
  store.NoteStepped(0, 0, {1, 3});
  const server::Draft draft{Scratch(), 1};
  const uint32_t checksum =
      server::WritePart(draft,
                        {0, store.model().tensors, {store.blocks().begin(), store.blocks().end()}},
                        *store.TakeSnapshot(0))
          .value();
  server::Manifest manifest = server::Manifest::Of(store.model());
  manifest.index_checksums = {checksum};
  std::vector<std::string> files;
  for (const std::string& name : Names())
    files.emplace_back(std::istreambuf_iterator(std::ifstream(draft.path() / name).rdbuf()),
                       std::istreambuf_iterator<char>());
  files[0] = absl::StrReplaceAll(manifest.Text(), {{absl::StrCat(checksum), kIndexChecksum}});
  return {absl::StrJoin(files, kSeparator)};
}

bool Feed(std::string_view input) {
  const std::vector<std::string> names = Names();
  std::vector<std::string> files = absl::StrSplit(input, kSeparator);
  files.resize(names.size());
  absl::StrReplaceAll({{kIndexChecksum, absl::StrCat(server::Checksum(files[1]))}}, files.data());
  fs::create_directories(Scratch());
  for (size_t index = 0; index < names.size(); ++index)
    std::ofstream(Scratch() / names[index]) << files[index];
  std::ofstream(Scratch() / server::kManifestChecksumName)
      << server::ChecksumText(server::Checksum(files[0]));

  server::BlockStore seeded(Options());
  server::SeedStore(Scratch() / names[2], seeded).IgnoreError();
  absl::StatusOr<server::CheckpointReader> reader = server::CheckpointReader::Open(Scratch());
  if (!reader.ok()) return false;
  server::BlockStore restored(Options());
  const bool restores = server::RestoreStore(*reader, restored).ok();
  const auto is_large = [](const server::Manifest::Tensor& tensor) {
    return tensor.spec.bytes() > kMiB;
  };
  const fs::path exported = Scratch() / "exported";
  if (std::ranges::any_of(reader->manifest().tensors, is_large) ||
      !server::ExportModel(*reader, exported).ok())
    return false;
  Require(model::ReadSafetensorsHeader(model::File::Open(exported).value()).ok());
  return restores && reader->Verify().ok();
}

}  // namespace banyan::fuzz
