// A Supervisor starts child processes and makes sure that none outlives this one. Each child leads
// a process group, so that whatever it starts goes with it. Only the main thread may use it.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace banyan::cli {

class Supervisor {
 public:
  // An Environment overrides this process's variables. An empty value removes the variable.
  using Environment = std::map<std::string, std::string>;

  struct StartOptions {
    // This descriptor stays open in the child, unless it is -1.
    int shared_descriptor = -1;
    // `prepare` runs in the child before exec, so it makes only system calls. A failure sets errno.
    std::function<bool()> prepare;
    // The child becomes the terminal's foreground job, and gets its input and its Ctrl-C.
    bool takes_terminal = false;
  };

  struct Child {
    std::string name;
    pid_t pid = 0;
    bool has_terminal = false;
    std::optional<int> wait_status;  // The status is set once the child has ended.

    bool failed() const { return wait_status.value_or(0) != 0; }
    // Returns text such as "worker 1 exited with status 3".
    std::string DescribeEnd() const;
  };

  // A Supervisor must be made before other threads start, as threads inherit the signal mask.
  Supervisor();
  // Sends SIGTERM to the children, last first, and SIGKILL to those that are slow to go.
  ~Supervisor();

  // Returns the child's index.
  absl::StatusOr<size_t> Start(std::string name, const std::vector<std::string>& command,
                               const Environment& environment, const StartOptions& options);

  // Returns whether `condition` came true before the timeout and before SIGINT, SIGTERM or SIGHUP.
  // It is tested whenever a child ends, and every `period`.
  bool WaitUntil(const std::function<bool()>& condition, absl::Duration timeout,
                 absl::Duration period = absl::Seconds(1));

  const std::vector<Child>& children() const { return children_; }
  // Returns the indices of the children that have failed, in the order in which they ended.
  const std::vector<size_t>& failures() const { return failures_; }
  // Returns the signal that has come, or 0.
  int interruption() const { return interruption_; }

  // Sends SIGTERM to these children, and waits for them until the timeout or another signal.
  void Stop(size_t first, size_t end, absl::Duration timeout);

 private:
  void NoteEndedChildren();

  sigset_t watched_{};
  std::array<int, 2> lifeline_{};  // Children are killed when this pipe closes. It carries no data.
  std::vector<Child> children_;
  std::vector<size_t> failures_;
  int interruption_ = 0;
};

}  // namespace banyan::cli
