// The kinds of value that a job's option may have. include/banyan/options.h names one in each row.
//
// Each kind has the Value that it gives, the value that an option has when it is not given, and a
// name for the help. Parse takes the option's name for its errors, and Format gives the option as a
// flag.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "base/units.h"

namespace banyan::net {

// Returns an option's variable: "chunk-size" gives "BANYAN_CHUNK_SIZE".
std::string VariableFor(std::string_view name);

// Returns the error for an option whose text is not what is `expected`, or is empty and required.
absl::Status RefuseOption(std::string_view name, std::string_view text, std::string_view expected);

namespace syntax {

struct Count {
  using Value = uint32_t;
  absl::StatusOr<Value> Parse(std::string_view name, std::string_view text) const;
  static std::string Format(std::string_view name, Value value);

  std::string_view value_name;
  Value least = 0;
  Value most = UINT32_MAX;
  Value fallback = 0;
};

struct Number {
  using Value = double;
  absl::StatusOr<Value> Parse(std::string_view name, std::string_view text) const;
  static std::string Format(std::string_view name, Value value);

  std::string_view value_name;
  Value least = std::numeric_limits<Value>::lowest();
  Value most = std::numeric_limits<Value>::max();
  Value fallback = 0;
};

struct Positive {
  using Value = double;
  static absl::StatusOr<Value> Parse(std::string_view name, std::string_view text);
  static constexpr auto& Format = Number::Format;

  std::string_view value_name;
  Value fallback = 0;
};

struct Switch {
  using Value = bool;
  static absl::StatusOr<Value> Parse(std::string_view name, std::string_view text);
  static std::string Format(std::string_view name, Value value);

  std::string_view value_name;
  Value fallback = false;
};

// A Size is a number of bytes. It may also be 0, as if it were not given.
struct Size {
  using Value = uint32_t;
  absl::StatusOr<Value> Parse(std::string_view name, std::string_view text) const;
  static constexpr auto& Format = Count::Format;

  std::string_view value_name;
  Value least = 0;
  Value most = 0;
  Value fallback = 0;
};

struct Speed {
  using Value = Rate;
  static absl::StatusOr<Value> Parse(std::string_view name, std::string_view text);
  static std::string Format(std::string_view name, Value value);

  std::string_view value_name;
  Value fallback;
};

// A Text is kept as it is, for other code to parse.
struct Text {
  using Value = std::string;
  static absl::StatusOr<Value> Parse(std::string_view /*name*/, std::string_view text) {
    return Value(text);
  }
  static std::string Format(std::string_view name, std::string_view value);

  std::string_view value_name;
  const char* fallback = "";
};

// In these two functions, `words` is a list with spaces between the words.
absl::StatusOr<size_t> FindWord(std::string_view name, std::string_view text,
                                std::string_view words);
std::string_view WordAt(std::string_view words, size_t index);

// `words` name the enumerators in their order, and the first is the default.
template <typename Enum>
struct Choice {
  using Value = Enum;
  absl::StatusOr<Value> Parse(std::string_view name, std::string_view text) const {
    BANYAN_ASSIGN_OR_RETURN(const size_t index, FindWord(name, text, words));
    return static_cast<Enum>(index);
  }
  std::string Format(std::string_view name, Value value) const {
    return Text::Format(name, WordAt(words, static_cast<size_t>(value)));
  }

  std::string_view value_name;
  std::string_view words;
  Value fallback{};
};

}  // namespace syntax
}  // namespace banyan::net
