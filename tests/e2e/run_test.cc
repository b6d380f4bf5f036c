// `banyan run` with the example, the trainer and other commands.
#include <zlib.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "base/random.h"
#include "tests/support/daemons.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

std::vector<std::string> Lines(const std::string& text) {
  return absl::StrSplit(text, '\n', absl::SkipEmpty());
}

std::string IdxHeader(const std::vector<uint32_t>& words) {
  std::string bytes;
  for (const uint32_t word : words) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(word >> shift);
  }
  return bytes;
}

// Noisy images, each with a bright band in a place that depends on its label.
Variables SyntheticFiles() {
  Variables files;
  for (const auto& [part, count] :
       {std::pair<std::string, uint32_t>("train", 1001), {"t10k", 203}}) {
    std::string images = IdxHeader({0x803, count, 28, 28});
    std::string labels = IdxHeader({0x801, count});
    for (uint32_t image = 0; image < count; ++image) {
      const uint64_t label = RandomBits(count, image) % 10;
      labels += static_cast<char>(label);
      for (uint64_t pixel = 0; pixel < 784; ++pixel) {
        images += static_cast<char>(RandomBits(count + image, pixel) % 180 +
                                    (pixel / 78 == label ? 70 : 0));
      }
    }
    files[part + "-images-idx3-ubyte"] = images;
    files[part + "-labels-idx1-ubyte"] = labels;
  }
  return files;
}

std::string WriteFolder(const Variables& files, bool gzipped) {
  const std::filesystem::path folder = ScratchPath("data set");
  std::filesystem::create_directory(folder);
  for (const auto& [name, content] : files) {
    gzFile file =
        gzopen((folder / (name + (gzipped ? ".gz" : ""))).c_str(), gzipped ? "wb1" : "wbT");
    gzwrite(file, content.data(), content.size());
    gzclose(file);
  }
  return folder;
}

TEST_CASE("The example fits its line") {
  Process run(Banyan({"run", "-n", "3", "--", "examples/linear_regression"}));
  CHECK(run.Wait() == 0);
  CHECK(run.out() == "y = 3.000 x -1.000\n");
  CHECK(run.err().empty());
}

TEST_CASE("The trainer learns, and the number of workers changes its loss only by rounding") {
  std::vector<double> losses;
  for (const int workers : {1, 3}) {
    Process run(Banyan({"run", "-n", std::to_string(workers), "--shards=2", "--topology",
                        "examples/spine-leaf.yaml", "--"}) +
                // The last batch has one image, and so leaves two workers with none.
                Banyan({"worker", "train", "--epochs=3", "--batch=50", "--learning-rate=0.03",
                        "--json", "--data", WriteFolder(SyntheticFiles(), workers == 3)}));
    REQUIRE(run.Wait() == 0);
    const std::vector<std::string> lines = Lines(run.out());
    REQUIRE(std::ssize(lines) == 3 * workers);
    const nlohmann::json last = nlohmann::json::parse(lines.back());
    CHECK(last.at("epoch") == 3);
    CHECK(last.at("elapsed_s") > 0);
    CHECK(last.at("test_accuracy") > 0.9);
    losses.push_back(last.at("loss"));
  }
  CHECK_THAT(losses[1], Catch::Matchers::WithinRel(losses[0], 1e-3));
}

TEST_CASE("A bad data file gets status 2, with the file and the cause") {
  const auto [name, content, message] = GENERATE(table<std::string, std::string, std::string>({
      {"train-images-idx3-ubyte", IdxHeader({0x803, 4'000'000, 28, 28}),
       "train-images-idx3-ubyte: the file is cut short"},
      {"train-images-idx3-ubyte", IdxHeader({0x803, 1, 32, 32}), "32x32"},
      {"t10k-images-idx3-ubyte", "<html>Not found</html>",
       "t10k-images-idx3-ubyte: it is not an IDX file"},
      {"t10k-labels-idx1-ubyte", IdxHeader({0x801, 1}) + "\1", "203 images but 1 labels"},
      {"t10k-labels-idx1-ubyte", IdxHeader({0x801, 203}) + std::string(203, 10), "include 10"},
      {"t10k-labels-idx1-ubyte", "", "has no t10k-labels-idx1-ubyte"},
  }));
  Variables files = SyntheticFiles();
  files[name] = content;
  if (content.empty()) files.erase(name);
  Process run(Banyan({"run", "-n", "1", "--"}) +
              Banyan({"worker", "train", "--data", WriteFolder(files, false)}));
  CHECK(run.Wait() == 2);
  CHECK_THAT(run.err(), ContainsSubstring(message));
}

TEST_CASE("The command gets Banyan's and PyTorch's variables, and its arguments as they are") {
  Process run(
      Banyan({"run", "-n", "2", "--shards=2", "--routing=unicast", "--topology", SpineLeafFile(),
              "--", "sh", "-c",
              R"(echo "$BANYAN_NODE $BANYAN_RANK/$BANYAN_WORKERS $BANYAN_SHARDS $BANYAN_ROUTING" \
                           "$RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR $((MASTER_PORT > 0)) <$1> <$2> <$3> <$4>")",
              "sh", "[a,b] $c", "", "--", "--help"}));
  CHECK(run.Wait() == 0);
  std::vector<std::string> lines = Lines(run.out());
  std::ranges::sort(lines);
  CHECK(lines ==
        std::vector<std::string>{"w0 0/2 2 unicast 0/2 0 127.0.0.1 1 <[a,b] $c> <> <--> <--help>",
                                 "w1 1/2 2 unicast 1/2 1 127.0.0.1 1 <[a,b] $c> <> <--> <--help>"});
}

TEST_CASE("Arguments that look like lists reach the command whole") {
  Process run(Banyan({"run", "-n", "1", "--", "printf", "<%s>", "[1,2]", "[]", "{}", "a,b"}));
  CHECK(run.Wait() == 0);
  CHECK(run.out() == "<[1,2]><[]><{}><a,b>");
}

TEST_CASE("A command that does not exist is bad usage") {
  Process run(Banyan({"run", "-n", "2", "--", "no-such-program"}));
  CHECK(run.Wait() == 2);
  CHECK_THAT(run.err(), ContainsSubstring("cannot run 'no-such-program'"));
}

TEST_CASE("The summary sets the shards' counters beside what the workers received") {
  Process run(Banyan({"run", "-n", "4", "--shards=2", "--summary", "--topology",
                      "examples/spine-leaf.yaml", "--"}) +
              Banyan({"worker", "bench", "--size=4MiB", "--rounds=2"}));
  CHECK(run.Wait() == 0);
  CHECK_THAT(run.out(), ContainsSubstring("Unicast would have sent 32 MiB") &&
                            ContainsSubstring("4.00 times") && ContainsSubstring("leaf0, leaf1"));
}

}  // namespace
}  // namespace banyan::testing
