#include "worker/settings.h"

#include <cstdlib>

#include "base/status.h"
#include "worker/launcher.h"

namespace banyan::worker {

std::string Settings::Text(std::string_view name, std::string_view fallback) const {
  if (const auto given = given_.find(name); given != given_.end() && !given->second.empty()) {
    return given->second;
  }
  const char* value = std::getenv(net::VariableFor(name).c_str());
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
  return net::syntax::Count().Parse(name, Text(name, fallback));
}

absl::StatusOr<double> Settings::Number(std::string_view name, double fallback) const {
  const std::string text = Text(name);
  return text.empty() ? fallback : net::syntax::Number().Parse(name, text);
}

absl::StatusOr<bool> Settings::Switch(std::string_view name) const {
  return net::syntax::Switch::Parse(name, Text(name, "false"));
}

absl::StatusOr<absl::Duration> Settings::Seconds(std::string_view name,
                                                 absl::Duration fallback) const {
  BANYAN_ASSIGN_OR_RETURN(const double seconds, Number(name, absl::ToDoubleSeconds(fallback)));
  if (seconds < 0.001 || seconds > 366 * 24 * 3600) {
    return net::RefuseOption(name, Text(name), "seconds, from 0.001 up to a year");
  }
  return absl::Seconds(seconds);
}

}  // namespace banyan::worker
