// A YamlFile's values know their lines. Errors are InvalidArgument, as "file:line: cause".
#pragma once

#include <yaml-cpp/yaml.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "planning/topology/input_file.h"

namespace banyan::planning {

class YamlFile {
 public:
  // A Field is a value, with the line to blame for it. An empty value has no position of its own.
  struct Field {
    YAML::Node value;
    int line = 0;
  };
  using Fields = std::map<std::string_view, Field>;
  using Keys = std::vector<std::string_view>;

  explicit YamlFile(std::string_view name) : name_(name) {}

  // Returns the one document in decoded text. The field has no value if there is no document.
  absl::StatusOr<Field> Parse(const std::string& text) const;

  // Returns a list's items. A single value stands for a list of one, and no value for an empty one.
  static std::vector<Field> Items(const Field& field);

  // Returns an entry for each of `keys`, with no value where the file gives none. Only the keys in
  // `may_be_empty` may stand in the file without a value.
  absl::StatusOr<Fields> Mapping(const Field& field, std::string_view what, const Keys& keys,
                                 const Keys& may_be_empty = {}) const;

  // Text stays text, also where YAML would see a number or a truth value.
  template <typename T>
  absl::StatusOr<T> Scalar(const Field& field, std::string_view what,
                           absl::StatusOr<T> (*parse)(std::string_view)) const {
    if (!field.value.IsScalar()) return Error(field.line, "expected ", what);
    absl::StatusOr<T> result = parse(field.value.Scalar());
    if (!result.ok()) return At(field, result.status());
    return result;
  }
  absl::StatusOr<std::vector<std::string>> Names(const Field& field) const;

  template <typename... Parts>
  absl::Status Error(int line, const Parts&... parts) const {
    return ErrorAt(name_, std::max(line, 1), absl::StrCat(parts...));
  }
  absl::Status At(const Field& field, const absl::Status& status) const {
    return status.ok() ? status : Error(field.line, status.message());
  }

 private:
  std::string name_;
};

}  // namespace banyan::planning
