#include "planning/topology/yaml_file.h"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "planning/topology/hostlist.h"

namespace banyan::planning {
namespace {

YamlFile::Field Locate(const YAML::Node& value, int fallback_line) {
  return {value, value.IsNull() ? fallback_line : value.Mark().line + 1};
}

// yaml-cpp takes a stray comma for an empty document, does not pass it, and so finds such documents
// without end. A StallFinder follows the parser, and throws where that stands still.
class StallFinder : public YAML::EventHandler {
 public:
  void Check(const std::string& text) {
    std::istringstream stream(text);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(*this);) continue;
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (std::exchange(last_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "stray punctuation, such as a comma outside brackets");
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int last_start_ = -1;
};

}  // namespace

absl::StatusOr<YamlFile::Field> YamlFile::Parse(const std::string& text) const {
  // yaml-cpp takes some 500 bytes for each item. The most links that fit in a file have fewer.
  constexpr int64_t kMaxCommas = 5'000'000;
  if (std::ranges::count(text, ',') > kMaxCommas)
    return Error(1, "it lists more than the limit of ", kMaxCommas, " items");
  std::vector<YAML::Node> documents;
  try {
    StallFinder().Check(text);
    documents = YAML::LoadAll(text);
  } catch (const YAML::Exception& error) {
    const bool in_flow = error.msg == YAML::ErrorMsg::END_OF_SEQ_FLOW ||
                         error.msg == YAML::ErrorMsg::END_OF_MAP_FLOW;
    return Error(error.mark.line + 1, "this is not valid YAML: ", Printable(error.msg),
                 in_flow ? "; close every bracket, and quote hostlists: [\"gpu[0-7]\"]" : "");
  }
  std::optional<Field> only;
  for (const YAML::Node& document : documents) {
    if (document.IsNull()) continue;
    if (only) return Error(document.Mark().line + 1, "a second YAML document starts here");
    only.emplace(Locate(document, 1));
  }
  return only.value_or(Field{YAML::Node(), 1});
}

std::vector<YamlFile::Field> YamlFile::Items(const Field& field) {
  if (field.value.IsNull()) return {};
  if (!field.value.IsSequence()) return {field};
  std::vector<Field> items;
  for (const YAML::Node& item : field.value)
    items.push_back(Locate(item, std::max(field.line, item.Mark().line + 1)));
  return items;
}

absl::StatusOr<YamlFile::Fields> YamlFile::Mapping(const Field& field, std::string_view what,
                                                   const Keys& keys,
                                                   const Keys& may_be_empty) const {
  if (!field.value.IsMap())
    return Error(field.line, what, " is a mapping with the keys ", absl::StrJoin(keys, ", "));
  Fields fields;
  for (const auto& entry : field.value) {
    const int line = Locate(entry.first, field.line).line;
    const absl::StatusOr<std::string_view> key = MatchKey(entry.first.Scalar(), keys, what);
    if (!key.ok()) return Error(line, key.status().message());
    if (!fields.emplace(*key, Locate(entry.second, line)).second)
      return Error(line, "the key ", Quoted(*key), " appears twice");
    if (entry.second.IsNull() && std::ranges::count(may_be_empty, *key) == 0)
      return Error(line, "the key ", Quoted(*key), " has no value");
  }
  for (const std::string_view key : keys) fields.try_emplace(key, Field{YAML::Node(), field.line});
  return fields;
}

absl::StatusOr<std::vector<std::string>> YamlFile::Names(const Field& field) const {
  if (field.value.IsNull())
    return Error(field.line, "a name is missing; to YAML, null and ~ are names only in quotes");
  return Scalar(field, "a name or a hostlist, such as \"gpu[00-07]\"", ExpandHostlist);
}

}  // namespace banyan::planning
