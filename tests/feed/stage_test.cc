// Which files a subscriber writes over, and what it notices of damage.
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>

#include <random>
#include "absl/strings/str_cat.h"
#include "feed/stage.h"
#include "model/checksum.h"
#include "tests/support/process.h"

namespace banyan::feed {
namespace {

namespace fs = std::filesystem;

// Its versions are of one file, with two blocks of four bytes.
struct StageBench {
  StageBench() {
    const model::Manifest manifest{
        .entries = {model::Entry::OfBytes(model::Entry::Kind::kFile, "file", 8)}};
    arrangement = Arrangement::Of(net::Document(manifest.Encode()), std::nullopt).value();
  }

  ~StageBench() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  void Begin() {
    version.set_stamp(version.stamp() + 1);
    version.set_manifest(arrangement->manifest.digest());
    REQUIRE(stage.Begin(version, arrangement).ok());
    stage.draft()->Expect();
  }
  absl::Status Give(uint64_t block, std::string_view bytes, std::string_view body) {
    std::array<uint8_t, kMaxBlockHeaderBytes> header{};
    uint8_t* const end = WriteBlockHeader(0, {{4 * block, 4 * block + 4}},
                                          model::Checksum(std::as_bytes(std::span(bytes))),
                                          body.size(), true, header.data());
    return stage.draft()->TakeBlocks(std::string(header.data(), end), body);
  }
  void Show(std::string_view bytes) {
    Begin();
    for (const uint64_t block : {0, 1})
      REQUIRE(Give(block, bytes.substr(4 * block, 4), bytes.substr(4 * block, 4)).ok());
    REQUIRE(stage.Show().ok());
    REQUIRE(testing::ReadFile(file) == bytes);
  }
  const std::byte* Pages() const { return stage.shown()->contents().DataOf(0); }

  // Files are reused only on some file systems.
  const fs::path folder = absl::StrCat("/dev/shm/banyan-stage-test-", std::random_device()());
  const fs::path file = folder / "current/file";
  Stage stage = Stage::InFolder(folder, "feed").value();
  ArrangementPtr arrangement;
  proto::Version version;
};

TEST_CASE("A version is written over the one before the last, unless somebody still has that") {
  StageBench bench;
  bench.Show("version1");
  const std::byte* const first = bench.Pages();
  bench.Show("version2");
  std::ifstream opened(bench.file);
  bench.Show("version3");
  CHECK(bench.Pages() == first);
  fs::create_hard_link(bench.file, bench.folder / "kept");
  bench.Show("version4");
  bench.Show("version5");
  CHECK(std::string(std::istreambuf_iterator(opened), {}) == "version2");
  CHECK(testing::ReadFile(bench.folder / "kept") == "version3");
}

TEST_CASE(
    "A block that has the wrong checksum is refused, and one that changes miss stays lacking") {
  StageBench bench;
  bench.Show("aaaabbbb");
  bench.Begin();
  CHECK(absl::IsDataLoss(bench.Give(0, "cccc", "cccd")));
  REQUIRE(bench.Give(0, "aaaa", "").ok());
  REQUIRE(bench.Give(1, "bbbc", "").ok());
  CHECK((!bench.stage.draft()->awaits() && !bench.stage.draft()->whole()));
  const model::Regions lacking = model::DecodeRegions(bench.stage.draft()->Expect().body()).value();
  REQUIRE(lacking.size() == 1);
  CHECK(lacking.front().box == model::Box{{4, 8}});
}

TEST_CASE("A wrong block that has been written over an old file does not stay there") {
  StageBench bench;
  bench.Show("aaaabbbb");
  bench.Show("ccccdddd");
  bench.Begin();
  CHECK(absl::IsDataLoss(bench.Give(0, "eeee", "eeex")));
  REQUIRE(bench.Give(0, "aaaa", "aaaa").ok());
  REQUIRE(bench.Give(1, "dddd", "").ok());
  REQUIRE(bench.stage.Show().ok());
  CHECK(testing::ReadFile(bench.file) == "aaaadddd");
}

// A subscriber that restarts compares these bytes with its folder's.
TEST_CASE("The index of several files keeps its bytes, and escapes the tensors' names") {
  const auto tensor = [](const std::string& name) {
    return model::Entry::OfBytes(model::Entry::Kind::kTensor, name, 8);
  };
  const model::Manifest manifest{.entries = {tensor("z"), tensor("a\"")}, .max_shard_bytes = 8};
  const ArrangementPtr arrangement =
      Arrangement::Of(net::Document(manifest.Encode()), std::nullopt).value();
  CHECK(arrangement->files.back().start ==
        R"({"metadata":{"total_size":16},"weight_map":{"z":"model-00001-of-00002.safetensors",)"
        R"("a\"":"model-00002-of-00002.safetensors"}})"
        "\n");
}

TEST_CASE("Damage that leaves a file's time alone is found before the copy is served") {
  StageBench bench;
  bench.Show("aaaabbbb");
  const CopyPtr copy = bench.stage.shown();
  REQUIRE(copy->CheckAll().ok());
  const fs::file_time_type time = fs::last_write_time(bench.file);
  copy->contents().DataOf(0)[5] ^= std::byte{1};
  fs::last_write_time(bench.file, time);
  CHECK(copy->Check(0, 0).ok());
  CHECK(absl::IsDataLoss(copy->Check(0, 1).status()));
  CHECK(!copy->intact());
}

}  // namespace
}  // namespace banyan::feed
