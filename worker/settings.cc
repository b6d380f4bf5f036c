#include "worker/settings.h"

#include <cmath>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "worker/launcher.h"

namespace banyan {
namespace {

absl::Status Refuse(std::string_view name, std::string_view text, std::string_view expected) {
  const std::string setting = absl::StrCat("--", name, " (", VariableFor(name), ")");
  if (text.empty()) return Invalid(setting, " is required");
  return Invalid(setting, " must be ", expected, ", not ", Quoted(text));
}

}  // namespace

std::string VariableFor(std::string_view name) {
  return "BANYAN_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
}

std::string Settings::Text(std::string_view name, std::string_view fallback) const {
  if (const auto given = given_.find(name); given != given_.end() && !given->second.empty()) {
    return given->second;
  }
  const char* value = std::getenv(VariableFor(name).c_str());
  if (value != nullptr && *value != '\0') return value;
  std::string inherited = FromLauncher(name);
  return inherited.empty() ? std::string(fallback) : inherited;
}

Settings Settings::With(std::string_view name, std::string value) const {
  Settings changed = *this;
  changed.given_[std::string(name)] = std::move(value);
  return changed;
}

absl::StatusOr<uint32_t> Settings::Count(std::string_view name, std::string_view fallback) const {
  const std::string text = Text(name, fallback);
  uint32_t count = 0;
  if (!absl::SimpleAtoi(text, &count)) return Refuse(name, text, "a whole number from 0");
  return count;
}

absl::StatusOr<double> Settings::Number(std::string_view name, double fallback) const {
  const std::string text = Text(name);
  double number = fallback;
  if (!text.empty() && (!absl::SimpleAtod(text, &number) || !std::isfinite(number))) {
    return Refuse(name, text, "a number");
  }
  return number;
}

absl::StatusOr<bool> Settings::Switch(std::string_view name) const {
  const std::string text = Text(name, "false");
  bool on = false;
  if (!absl::SimpleAtob(text, &on)) return Refuse(name, text, "true, false, 1 or 0");
  return on;
}

absl::StatusOr<absl::Duration> Settings::Seconds(std::string_view name,
                                                 absl::Duration fallback) const {
  BANYAN_ASSIGN_OR_RETURN(const double seconds, Number(name, absl::ToDoubleSeconds(fallback)));
  if (seconds < 0.001 || seconds > 366 * 24 * 3600) {
    return Refuse(name, Text(name), "seconds, from 0.001 up to a year");
  }
  return absl::Seconds(seconds);
}

}  // namespace banyan
