#include "cli/supervisor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ranges>
#include <span>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "net/io/event_loop.h"

namespace banyan::cli {
namespace {

constexpr absl::Duration kTimeToStop = absl::Seconds(3);

std::vector<std::string> Overlay(const Supervisor::Environment& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!changes.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Makes the kernel kill this process's whole group when the pipe's writer goes, as it does when the
// supervisor is killed. A descriptor has one owner, so each child opens the pipe anew.
void DieWith(const char* pipe_path) {
  const int own = open(pipe_path, O_RDONLY | O_NONBLOCK);  // NOLINT: the command inherits it.
  if (own < 0) return;
  fcntl(own, F_SETOWN, -getpid());
  fcntl(own, F_SETSIG, SIGKILL);
  fcntl(own, F_SETFL, O_NONBLOCK | O_ASYNC);
}

// Runs between fork and exec in a process that had threads, so it makes only system calls.
[[noreturn]] void BecomeChild(char* const* command, char* const* environment, pid_t parent,
                              const char* lifeline, const Supervisor::StartOptions& options,
                              int error_pipe) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  DieWith(lifeline);
  if (getppid() != parent) _exit(1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // Outside the terminal's foreground group, reading it would stop the child, and writing may.
  signal(SIGTTOU, SIG_IGN);
  if (options.takes_terminal) {
    tcsetpgrp(STDIN_FILENO, getpid());
    signal(SIGTTOU, SIG_DFL);
  } else if (isatty(STDIN_FILENO) != 0) {
    if (const int null = open("/dev/null", O_RDONLY | O_CLOEXEC); null >= 0)
      dup2(null, STDIN_FILENO);
  }
  if (options.shared_descriptor >= 0) fcntl(options.shared_descriptor, F_SETFD, 0);
  if (!options.prepare || options.prepare()) execvpe(command[0], command, environment);
  const int error = errno;
  _exit(write(error_pipe, &error, sizeof error) > 0 ? 127 : 126);
}

}  // namespace

std::string Supervisor::Child::DescribeEnd() const {
  const int status = wait_status.value_or(0);
  if (WIFSIGNALED(status)) {
    return absl::StrCat(name, " was ended by signal ", WTERMSIG(status), " (",
                        strsignal(WTERMSIG(status)), ")");
  }
  return absl::StrCat(name, " exited with status ", WEXITSTATUS(status));
}

Supervisor::Supervisor() {
  // An inherited SIG_IGN would have the kernel reap children before their status is read.
  signal(SIGCHLD, SIG_DFL);
  sigemptyset(&watched_);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&watched_, number);
  // Under nohup, SIGHUP stays ignored.
  if (struct sigaction hang_up{};
      sigaction(SIGHUP, nullptr, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN) {
    sigaddset(&watched_, SIGHUP);
  }
  pthread_sigmask(SIG_BLOCK, &watched_, nullptr);
  if (pipe2(lifeline_.data(), O_CLOEXEC) != 0) lifeline_ = {-1, -1};
}

void Supervisor::Stop(size_t first, size_t end, absl::Duration timeout) {
  const std::span chosen = std::span(children_).subspan(first, end - first);
  for (const Child& child : chosen | std::views::reverse) {
    kill(-child.pid, SIGTERM);
    kill(-child.pid, SIGCONT);
  }
  interruption_ = 0;
  const auto ended = [](const Child& child) { return child.wait_status.has_value(); };
  WaitUntil([&] { return std::ranges::all_of(chosen, ended); }, timeout);
}

Supervisor::~Supervisor() {
  Stop(0, children_.size(), kTimeToStop);
  for (const Child& child : children_) kill(-child.pid, SIGKILL);
  for (const Child& child : children_) waitpid(child.pid, nullptr, 0);
  for (const int end : lifeline_) close(end);
}

absl::StatusOr<size_t> Supervisor::Start(std::string name, const std::vector<std::string>& command,
                                         const Environment& environment,
                                         const StartOptions& options) {
  const std::vector<std::string> entries = Overlay(environment);
  const std::vector<char*> arguments = Pointers(command);
  const std::vector<char*> variables = Pointers(entries);
  std::array<int, 2> error_pipe{};
  if (pipe2(error_pipe.data(), O_CLOEXEC) != 0)
    return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const std::string lifeline = absl::StrCat("/proc/self/fd/", lifeline_[0]);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid == 0)
    BecomeChild(arguments.data(), variables.data(), parent, lifeline.c_str(), options,
                error_pipe[1]);
  int error = pid < 0 ? errno : 0;
  close(error_pipe[1]);
  // The pipe closes without a word when exec succeeds.
  const bool failed = pid < 0 || read(error_pipe[0], &error, sizeof error) > 0;
  close(error_pipe[0]);
  if (pid < 0) return absl::ErrnoToStatus(error, "cannot start " + name);
  children_.push_back({std::move(name), pid, options.takes_terminal});
  if (failed) return Invalid("cannot run ", Quoted(command.front()), ": ", std::strerror(error));
  return children_.size() - 1;
}

bool Supervisor::WaitUntil(const std::function<bool()>& condition, absl::Duration timeout,
                           absl::Duration period) {
  const absl::Time deadline = net::MonotonicNow() + timeout;
  while (interruption_ == 0) {
    NoteEndedChildren();
    if (condition()) return true;
    const absl::Duration left = deadline - net::MonotonicNow();
    if (left <= absl::ZeroDuration()) return false;
    const timespec pause = absl::ToTimespec(std::min(left, period));
    const int number = sigtimedwait(&watched_, nullptr, &pause);
    if (number > 0 && number != SIGCHLD) interruption_ = number;
  }
  return false;
}

// Children stay unreaped until the end, so that their ids cannot pass to somebody else's processes.
void Supervisor::NoteEndedChildren() {
  for (size_t index = 0; index < children_.size(); ++index) {
    Child& child = children_[index];
    // After Ctrl-Z nobody else could give the terminal back to the user.
    if (siginfo_t stopped{}; child.has_terminal &&
                             waitid(P_PID, child.pid, &stopped, WSTOPPED | WNOHANG) == 0 &&
                             stopped.si_pid != 0) {
      kill(-child.pid, SIGCONT);
    }
    siginfo_t info{};
    if (child.wait_status || waitid(P_PID, child.pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        info.si_pid == 0) {
      continue;
    }
    child.wait_status =
        info.si_code == CLD_EXITED ? W_EXITCODE(info.si_status, 0) : W_EXITCODE(0, info.si_status);
    if (child.failed()) failures_.push_back(index);
  }
}

}  // namespace banyan::cli
