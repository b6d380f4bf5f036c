#include "net/control/option_syntax.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace banyan::net {

std::string VariableFor(std::string_view name) {
  return "BANYAN_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
}

absl::Status RefuseOption(std::string_view name, std::string_view text, std::string_view expected) {
  const std::string option = absl::StrCat("--", name, " (", VariableFor(name), ")");
  if (text.empty()) return Invalid(option, " is required");
  return Invalid(option, " must be ", expected, ", not ", Quoted(text));
}

namespace syntax {

absl::StatusOr<uint32_t> Count::Parse(std::string_view name, std::string_view text) const {
  uint32_t count = 0;
  if (!absl::SimpleAtoi(text, &count))
    return RefuseOption(name, text, absl::StrCat("a whole number from ", least));
  if (count < least) return Invalid("--", name, " must be at least ", least);
  if (count > most) return Invalid("--", name, " must be at most ", most);
  return count;
}

std::string Count::Format(std::string_view name, uint32_t value) {
  return Text::Format(name, absl::StrCat(value));
}

absl::StatusOr<double> Number::Parse(std::string_view name, std::string_view text) const {
  double number = 0;
  if (!absl::SimpleAtod(text, &number) || !std::isfinite(number))
    return RefuseOption(name, text, "a number");
  if (number < least || number > most)
    return Invalid("--", name, " must lie between ", least, " and ", most);
  return number;
}

std::string Number::Format(std::string_view name, double value) {
  return Text::Format(name, absl::StrCat(value));
}

absl::StatusOr<double> Positive::Parse(std::string_view name, std::string_view text) {
  BANYAN_ASSIGN_OR_RETURN(const double number, Number().Parse(name, text));
  if (number <= 0) return Invalid("--", name, " must be above 0");
  return number;
}

absl::StatusOr<bool> Switch::Parse(std::string_view name, std::string_view text) {
  bool on = false;
  if (!absl::SimpleAtob(text, &on)) return RefuseOption(name, text, "true, false, 1 or 0");
  return on;
}

std::string Switch::Format(std::string_view name, bool value) {
  return absl::StrCat(value ? "--" : "no --", name);
}

absl::StatusOr<uint32_t> Size::Parse(std::string_view name, std::string_view text) const {
  const absl::StatusOr<uint64_t> bytes = ParseSize(text);
  if (!bytes.ok()) return WithContext(bytes.status(), absl::StrCat("--", name));
  if (*bytes != 0 && (*bytes < least || *bytes > most))
    return Invalid("--", name, " must lie between ", FormatSize(least), " and ", FormatSize(most));
  return static_cast<uint32_t>(*bytes);
}

absl::StatusOr<Rate> Speed::Parse(std::string_view name, std::string_view text) {
  const absl::StatusOr<Rate> rate = ParseRate(text);
  if (!rate.ok()) return WithContext(rate.status(), absl::StrCat("--", name));
  return *rate;
}

std::string Speed::Format(std::string_view name, Rate value) {
  return Text::Format(name, FormatRate(value));
}

std::string Text::Format(std::string_view name, std::string_view value) {
  return absl::StrCat("--", name, " ", value);
}

absl::StatusOr<size_t> FindWord(std::string_view name, std::string_view text,
                                std::string_view words) {
  const std::vector<std::string_view> all = absl::StrSplit(words, ' ');
  if (const auto found = std::ranges::find(all, text); found != all.end())
    return found - all.begin();
  return Invalid("--", name, " must be ", absl::StrJoin(all.begin(), all.end() - 1, ", "), " or ",
                 all.back(), ", not ", Quoted(text));
}

std::string_view WordAt(std::string_view words, size_t index) {
  const std::vector<std::string_view> all = absl::StrSplit(words, ' ');
  return all.at(index);
}

}  // namespace syntax
}  // namespace banyan::net
