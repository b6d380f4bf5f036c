// Real processes for end-to-end tests.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace banyan::testing {

using Arguments = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// Generous, since only a failing test waits it out.
inline constexpr absl::Duration kPatience = absl::Seconds(60);

Arguments operator+(Arguments first, const Arguments& second);

// Whether `condition` comes true within `timeout`.
bool Eventually(const std::function<bool()>& condition, absl::Duration timeout = kPatience);

// A path in the test's own scratch folder that has not been handed out before.
std::string ScratchPath(const std::string& name);
std::string WriteScratchFile(const std::string& name, const std::string& content);
std::string ReadFile(const std::string& path);

// Whether the process exists and is no zombie.
bool IsRunning(pid_t pid);

// The `banyan` program with these arguments.
Arguments Banyan(const Arguments& arguments);

// It is killed when this goes out of scope, or when the test dies.
class Process {
 public:
  explicit Process(const Arguments& command, const Variables& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // The exit status; 128 plus the signal that ended it; or -1 where it is still running.
  int Wait(absl::Duration timeout = kPatience);
  void Signal(int signal) const;

  pid_t pid() const { return pid_; }
  std::string out() const { return ReadFile(out_path_); }
  std::string err() const { return ReadFile(err_path_); }

 private:
  std::string out_path_;
  std::string err_path_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace banyan::testing
