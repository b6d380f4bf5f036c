// Settings gives a process's settings by name, and decides where their values come from.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "net/control/job_options.h"

namespace banyan::worker {

struct Setting {
  enum class Scope {
    kMember,  // Relays and shards have the setting too.
    kRank,    // The setting says which worker this is.
    kJob,     // The setting is the same at all of a job's workers.
  };

  std::string_view name;
  std::string_view value_name;  // The name is empty for a switch.
  Scope scope;
  std::string_view help;
};

#define BANYAN_OWN_SETTING(field, type, name, scope, value_name, help) \
  {name, value_name, Setting::Scope::scope, help},
#define BANYAN_JOB_SETTING(field, type, name, scope, kind, help) \
  {name, net::syntax::kind.value_name, Setting::Scope::scope, help},
inline constexpr auto kSettings = std::to_array<Setting>(
    {BANYAN_OPTIONS(BANYAN_OWN_SETTING, BANYAN_JOB_SETTING, BANYAN_JOB_SETTING)});
#undef BANYAN_OWN_SETTING
#undef BANYAN_JOB_SETTING

// Looks a setting up among those given, then in its variable, and then in the launcher's. An empty
// value counts as none.
class Settings {
 public:
  Settings() = default;
  explicit Settings(std::map<std::string, std::string, std::less<>> given)
      : given_(std::move(given)) {}

  Settings With(std::string_view name, std::string value) const;

  std::string Text(std::string_view name, std::string_view fallback = "") const;
  absl::StatusOr<uint32_t> Count(std::string_view name, std::string_view fallback = "") const;
  absl::StatusOr<double> Number(std::string_view name, double fallback) const;
  absl::StatusOr<bool> Switch(std::string_view name) const;
  // The duration is positive, and at most a year.
  absl::StatusOr<absl::Duration> Seconds(std::string_view name, absl::Duration fallback) const;

 private:
  std::map<std::string, std::string, std::less<>> given_;
};

}  // namespace banyan::worker
