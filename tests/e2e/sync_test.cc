// `banyan worker sync`, with real processes and files.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include <map>
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/daemons.h"
#include "tests/support/model_file.h"

namespace banyan::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

constexpr size_t kBytes = 3'000'001;

std::string ModelFile(uint32_t seed) { return RandomModelFile(kBytes, seed); }

struct Subscriber {
  Subscriber(Daemons& daemons, const std::string& node, std::string where = ScratchPath("staged"))
      : folder(std::move(where)),
        process(
            daemons.Start({"worker", "sync", "--subscribe", folder, "--node", node, "--json"})) {}

  bool Has(const std::string& model) const {
    return fs::exists(folder + "/model.safetensors") &&
           ReadFile(folder + "/model.safetensors") == model;
  }
  bool Gets(const std::string& model) const {
    return Eventually([&] { return Has(model); });
  }
  nlohmann::json Report(size_t index) const {
    std::vector<std::string> lines;
    REQUIRE(Eventually(
        [&] { return (lines = absl::StrSplit(process.out(), '\n')).size() > index + 1; }));
    return nlohmann::json::parse(lines[index]);
  }

  std::string folder;
  Process& process;
};

Process& Publish(Daemons& daemons, const std::string& path, const Arguments& flags = {}) {
  return daemons.Start(Arguments{"worker", "sync", "--publish", path, "--node=ps0"} + flags);
}

bool HasSubscribers(Daemons& daemons, size_t count) {
  return Eventually([&] {
    const nlohmann::json feeds = daemons.Status()["feeds"];
    return feeds.size() == 1 && feeds[0]["subscribers"].size() == count;
  });
}

TEST_CASE("A file reaches every subscriber, past a frozen one, and those that come later") {
  Daemons daemons({"--topology", SpineLeafFile()});
  daemons.StartRelays(AllSwitches());
  const Subscriber first(daemons, "w0");
  const Subscriber second(daemons, "w5");
  const Subscriber frozen(daemons, "w7");
  REQUIRE(HasSubscribers(daemons, 3));
  frozen.process.Signal(SIGSTOP);
  const std::string model = ModelFile(1);
  Process& publisher = Publish(daemons, WriteScratchFile("model", model));
  CHECK(publisher.Wait() == 0);
  CHECK_THAT(publisher.err(), ContainsSubstring("the subscriber on w7 does not answer"));
  CHECK((first.Gets(model) && second.Gets(model) && !frozen.Has(model)));

  frozen.process.Signal(SIGCONT);
  CHECK(frozen.Gets(model));
  CHECK(Subscriber(daemons, "w2").Gets(model));
  CHECK(Eventually([&] { return daemons.HoldsNothing(); }));
  first.process.Signal(SIGTERM);
  CHECK(first.process.Wait() == 0);
  CHECK(first.Has(model));
}

TEST_CASE("A folder of format 1 keeps its version whole, until the feed brings the next") {
  const fs::path folder = ScratchPath("staged");
  const std::string name = ".banyan-version-5-1798175000123400";
  const std::string old = ModelFile(5);
  fs::create_directories(folder);
  std::ofstream(folder / ".banyan-feed") << "default";
  std::ofstream(folder / name) << old;
  fs::create_symlink(name, folder / "model.safetensors");
  Daemons daemons;
  const Subscriber subscriber(daemons, "w0", folder);
  REQUIRE(HasSubscribers(daemons, 1));
  CHECK(subscriber.Has(old));

  CHECK(Publish(daemons, folder / "model.safetensors").Wait() == 0);
  CHECK(Subscriber(daemons, "w1").Gets(old));
  const std::string next = ModelFile(6);
  CHECK(Publish(daemons, WriteScratchFile("model", next)).Wait() == 0);
  CHECK(subscriber.Has(next));
}

TEST_CASE("A watched file travels as its changes, also to a subscriber that was restarted") {
  Daemons daemons;
  std::string model = ModelFile(2);
  const std::string path = WriteScratchFile("model", model);
  Process& publisher = Publish(daemons, path, {"--watch"});
  const Subscriber subscriber(daemons, "w0");
  CHECK(subscriber.Report(0)["received_bytes"] > kBytes);
  subscriber.process.Signal(SIGKILL);
  subscriber.process.Wait();
  const Subscriber restarted(daemons, "w0", subscriber.folder);
  REQUIRE(Eventually([&] {
    const nlohmann::json all = daemons.Status()["feeds"][0]["subscribers"];
    return all.size() == 1 && all[0]["version"] == 1 && all[0]["received_bytes"] == 0;
  }));

  std::ofstream(path) << model.substr(0, 1000);
  CHECK(Eventually([&] { return publisher.err().find("cut short") != std::string::npos; }));
  for (size_t index = 100; index < model.size(); index += 1000) ++model[index];
  std::ofstream(path) << model;
  CHECK(restarted.Report(0)["version"] == 2);
  CHECK(restarted.Report(0)["received_bytes"] < kBytes / 100);
  CHECK(restarted.Has(model));

  // Changes to a copy that somebody has damaged would give a wrong version.
  const std::string staged = restarted.folder + "/model.safetensors";
  fs::permissions(staged, fs::perms::owner_write, fs::perm_options::add);
  std::ofstream(staged) << ModelFile(3);
  ++model.back();
  std::ofstream(path) << model;
  CHECK(restarted.Gets(model));
  publisher.Signal(SIGTERM);
  CHECK(publisher.Wait() == 0);
}

TEST_CASE("A staged file that was damaged is fetched again, and is served to nobody") {
  Daemons daemons;
  const std::string model = ModelFile(6);
  Publish(daemons, WriteScratchFile("model", model), {"--watch"});
  const Subscriber first(daemons, "w0");
  first.Report(0);
  first.process.Signal(SIGKILL);
  first.process.Wait();
  const std::string staged = first.folder + "/model.safetensors";
  fs::permissions(staged, fs::perms::owner_write, fs::perm_options::add);
  std::ofstream(staged) << ModelFile(7);

  const Subscriber restarted(daemons, "w0", first.folder);
  CHECK(restarted.Gets(model));
  CHECK_THAT(restarted.process.err(),
             ContainsSubstring("does not match its publisher's checksums"));
  CHECK(Subscriber(daemons, "w1").Gets(model));
}

TEST_CASE("A folder's version stays in it, and spreads only once the feed has confirmed it") {
  const std::string old = ModelFile(8);
  const std::string folder = ScratchPath("staged");
  if (const bool has_sums = GENERATE(false, true); has_sums) {
    Daemons earlier;
    const Subscriber subscriber(earlier, "w0", folder);
    REQUIRE(Publish(earlier, WriteScratchFile("old", old)).Wait() == 0);
  } else {
    // This is all that the first release left.
    fs::create_directory(folder);
    std::ofstream(folder + "/.banyan-feed") << "default";
    std::ofstream(folder + "/.banyan-version-1-1798175000123400") << old;
    fs::create_symlink(".banyan-version-1-1798175000123400", folder + "/model.safetensors");
  }
  Daemons daemons;
  const Subscriber restarted(daemons, "w0", folder);
  const Subscriber clean(daemons, "w1");
  REQUIRE(HasSubscribers(daemons, 2));
  CHECK(daemons.Status()["feeds"][0]["version"].is_null());
  CHECK(restarted.Has(old));
  const std::string model = ModelFile(9);
  CHECK(Publish(daemons, WriteScratchFile("model", model)).Wait() == 0);
  CHECK((restarted.Gets(model) && clean.Gets(model)));
  clean.Report(0);
  CHECK(std::ranges::count(clean.process.out(), '\n') == 1);
}

TEST_CASE("A watched file is not sent while its writer has it open") {
  Daemons daemons;
  const std::string path = WriteScratchFile("model", ModelFile(10));
  Publish(daemons, path, {"--watch"});
  const Subscriber subscriber(daemons, "w0");
  subscriber.Report(0);
  const std::string model = ModelFile(11);
  std::fstream writer(path);
  writer << model.substr(0, kBytes / 2) << std::flush;
  CHECK(!Eventually([&] { return !subscriber.Has(ModelFile(10)); }, absl::Seconds(1)));
  writer << model.substr(kBytes / 2);
  writer.close();
  CHECK(subscriber.Report(1)["version"] == 2);
  CHECK(subscriber.Has(model));
}

using Files = std::map<std::string, std::string>;

Files ShardedModel(uint32_t seed) {
  std::string second = ModelFile(seed + 1);
  second[second.find("\"t\"") + 1] = 'u';
  return {{"config.json", "{}"},
          {"empty", ""},
          {"more/tokenizer.json", absl::StrCat(seed)},
          {"model-00001-of-00002.safetensors", ModelFile(seed)},
          {"model-00002-of-00002.safetensors", second},
          {"model.safetensors.index.json",
           R"({"weight_map": {"t": "model-00001-of-00002.safetensors",
                              "u": "model-00002-of-00002.safetensors"}})"}};
}

std::string Saved(const Files& files, const std::string& folder = ScratchPath("model")) {
  for (const auto& [name, bytes] : files) {
    fs::create_directories((fs::path(folder) / name).parent_path());
    std::ofstream(fs::path(folder) / name) << bytes;
  }
  return folder;
}

Files Shown(const Subscriber& subscriber) {
  Files files;
  const fs::path folder = fs::canonical(subscriber.folder + "/current");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory())
      files[entry.path().lexically_relative(folder)] = ReadFile(entry.path());
  }
  return files;
}

TEST_CASE(
    "A folder arrives byte for byte, and a later publisher sends only the blocks that differ") {
  Daemons daemons;
  const Subscriber subscriber(daemons, "w0");
  REQUIRE(Publish(daemons, WriteScratchFile("model", ModelFile(1))).Wait() == 0);
  Files files = ShardedModel(1);
  REQUIRE(Publish(daemons, Saved(files)).Wait() == 0);
  CHECK((Shown(subscriber) == files));
  CHECK(!fs::exists(fs::symlink_status(subscriber.folder + "/model.safetensors")));
  CHECK(subscriber.Report(1)["received_bytes"] < kBytes * 1.01);

  files.erase("empty");
  ++files["model-00002-of-00002.safetensors"].back();
  REQUIRE(Publish(daemons, Saved(files)).Wait() == 0);
  CHECK((Shown(subscriber) == files));
  CHECK(subscriber.Report(2)["received_bytes"] < 70'000);
  const Subscriber late(daemons, "w1");
  late.Report(0);
  CHECK((Shown(late) == files));
}

TEST_CASE("A folder that is incomplete is refused by name") {
  Daemons daemons;
  const auto refuses = [&](const Files& files, const std::string& why) {
    Process& publisher = Publish(daemons, Saved(files));
    CHECK(publisher.Wait() == 2);
    CHECK_THAT(publisher.err(), ContainsSubstring(why));
  };
  const std::string second = "model-00002-of-00002.safetensors";
  Files files = ShardedModel(1);
  files[second].resize(1000);
  refuses(files, second + ": it is cut short, in tensor 'u'");
  files[second] = ModelFile(2);
  refuses(files, "'" + second + "' lacks tensor 'u'");
  files.erase(second);
  refuses(files, second);
  files.erase("model.safetensors.index.json");
  refuses(files, "it lacks '" + second + "'");
  refuses({{"config.json", "{}"}}, "no safetensors file");
}

TEST_CASE("A watched folder is sent only once all its shards have been saved anew") {
  Daemons daemons;
  const std::string folder = Saved(ShardedModel(1));
  Process& publisher = Publish(daemons, folder, {"--watch"});
  const Subscriber subscriber(daemons, "w0");
  subscriber.Report(0);
  // One whole save is followed at once by the start of another.
  publisher.Signal(SIGSTOP);
  Saved(ShardedModel(3), folder);
  const Files next = ShardedModel(5);
  Saved({*next.find("model-00001-of-00002.safetensors")}, folder);
  publisher.Signal(SIGCONT);
  REQUIRE(Eventually([&] { return publisher.err().find("has not") != std::string::npos; }));
  Saved(next, folder);
  CHECK(subscriber.Report(1)["version"] == 2);
  CHECK((Shown(subscriber) == next));
}

TEST_CASE("A server of the feed's name keeps a version until subscribers come") {
  Daemons daemons;
  daemons.StartShard("ps1");
  const std::string model = ModelFile(4);
  CHECK(Publish(daemons, WriteScratchFile("model", model)).Wait() == 0);
  CHECK(Subscriber(daemons, "w0").Gets(model));
}

TEST_CASE("Bad files and folders are refused, and nothing of the user's is overwritten") {
  Daemons daemons;
  const auto refuses = [&](Process& process, int status, const std::string& why) {
    CHECK(process.Wait() == status);
    CHECK_THAT(process.err(), ContainsSubstring(why));
  };
  const std::string model = WriteScratchFile("model", ModelFile(5));
  refuses(daemons.Start({"worker", "sync"}), 2, "either --publish");
  refuses(Publish(daemons, ScratchPath("absent")), 2, "No such file");
  refuses(Publish(daemons, WriteScratchFile("text", "no model at all")), 2, "not a safetensors");
  refuses(Publish(daemons, model, {"--timeout=1"}), 1, "no subscriber");

  const std::string own = ScratchPath("own");
  fs::create_directory(own);
  std::ofstream(own + "/model.safetensors") << "mine";
  refuses(Subscriber(daemons, "w0", own).process, 2, "no subscriber made it");
  CHECK(ReadFile(own + "/model.safetensors") == "mine");

  const Subscriber subscriber(daemons, "w0");
  Publish(daemons, model, {"--watch"});
  subscriber.Report(0);
  refuses(Publish(daemons, model), 1, "has a publisher already");
  refuses(Subscriber(daemons, "w0", subscriber.folder).process, 2, "another subscriber");
  subscriber.process.Signal(SIGTERM);
  subscriber.process.Wait();
  refuses(daemons.Start({"worker", "sync", "--job=other", "--subscribe", subscriber.folder}), 2,
          "a version of feed 'default'");
}

}  // namespace
}  // namespace banyan::testing
