#include "planning/topology/import/inventory.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "base/status.h"
#include "base/text.h"

namespace banyan::planning {
namespace {

// A Collector follows a parser by the key in each open mapping. Lists add nothing to that path.
class Collector {
 public:
  void OpenMapping() {
    if (path_.size() == 1 && path_[0] == "items") inventory.machines.emplace_back();
    if (path_.size() == 1 && path_[0] == "Instances") inventory.instances.emplace_back();
    path_.emplace_back();
  }
  void Key(const std::string& key) { path_.back() = key; }
  void CloseMapping() { path_.pop_back(); }
  void Text(const std::string& value) {
    if (path_.size() == 1 && path_[0] == "NextToken") inventory.more_pages = !value.empty();
    if (path_.size() == 2 && path_[0] == "Instances") {
      if (path_[1] == "InstanceId") inventory.instances.back().id = value;
      if (path_[1] == "NetworkNodes") inventory.instances.back().network_nodes.push_back(value);
    }
    if (path_.size() < 3 || path_[0] != "items" || path_[1] != "metadata") return;
    if (path_.size() == 3 && path_[2] == "name") inventory.machines.back().name = value;
    if (path_.size() == 4 && path_[2] == "labels")
      inventory.machines.back().labels[path_[3]] = value;
  }

  Inventory inventory;

 private:
  std::vector<std::string> path_;
};

// NOLINTBEGIN(readability-identifier-naming): the library names the methods.
class JsonEvents final : public nlohmann::json::json_sax_t {
 public:
  JsonEvents(const Source& source, Collector& collector) : source_(source), collector_(collector) {}

  bool start_object(size_t /*size*/) override {
    collector_.OpenMapping();
    return true;
  }
  bool key(std::string& key) override {
    collector_.Key(key);
    return true;
  }
  bool end_object() override {
    collector_.CloseMapping();
    return true;
  }
  bool string(std::string& value) override {
    collector_.Text(value);
    return true;
  }
  bool parse_error(size_t offset, const std::string& /*token*/,
                   const nlohmann::json::exception& cause) override {
    const std::string_view what = cause.what();
    error =
        source_.Error(LineAt(source_.text, std::max<size_t>(offset, 1) - 1),
                      "this is not valid JSON:", Printable(what.substr(what.find(':') + 1, 300)));
    return false;
  }
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(size_t /*size*/) override { return true; }
  bool end_array() override { return true; }

  absl::Status error;

 private:
  const Source& source_;
  Collector& collector_;
};
// NOLINTEND(readability-identifier-naming)

// YAML's parser does not tell keys from values: in a mapping they alternate.
class YamlEvents final : public YAML::EventHandler {
 public:
  explicit YamlEvents(Collector& collector) : collector_(collector) {}

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  enum class Next { kItem, kKey, kValue };

  // Returns what the node that starts here is.
  Next Take() {
    const Next taken = open_.back();
    if (taken != Next::kItem) open_.back() = taken == Next::kKey ? Next::kValue : Next::kKey;
    if (taken == Next::kKey) collector_.Key("");
    return taken;
  }

  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override { Take(); }
  void OnAlias(Mark, YAML::anchor_t) override { Take(); }
  void OnScalar(Mark, Text, YAML::anchor_t, Text value) override {
    Take() == Next::kKey ? collector_.Key(value) : collector_.Text(value);
  }
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {
    Take();
    open_.push_back(Next::kItem);
  }
  void OnSequenceEnd() override { open_.pop_back(); }
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {
    Take();
    open_.push_back(Next::kKey);
    collector_.OpenMapping();
  }
  void OnMapEnd() override {
    open_.pop_back();
    collector_.CloseMapping();
  }

  Collector& collector_;
  std::vector<Next> open_ = {Next::kItem};
};

absl::Status CollectYaml(const Source& source, Collector& collector) {
  std::istringstream stream(source.text);
  YamlEvents events(collector);
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(events);
    if (parser) return source.Error(1, "it has more than one YAML document");
  } catch (const YAML::Exception& error) {
    return source.Error(error.mark.line + 1, "this is not valid YAML: ", Printable(error.msg));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Inventory> ParseInventory(const Source& source, bool json) {
  Collector collector;
  if (json) {
    JsonEvents events(source, collector);
    nlohmann::json::sax_parse(source.text, &events);
    BANYAN_RETURN_IF_ERROR(events.error);
  } else {
    BANYAN_RETURN_IF_ERROR(CollectYaml(source, collector));
  }
  return std::move(collector.inventory);
}

}  // namespace banyan::planning
