#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace banyan::testing {

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool Eventually(const std::function<bool()>& condition, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

std::string ScratchPath(const std::string& name) {
  static std::atomic<int> count = 0;
  const char* folder = std::getenv("TEST_TMPDIR");
  return absl::StrCat(folder != nullptr ? folder : std::filesystem::temp_directory_path().native(),
                      "/", getpid(), "-", ++count, "-", name);
}

std::string WriteScratchFile(const std::string& name, const std::string& content) {
  std::string path = ScratchPath(name);
  std::ofstream(path) << content;
  return path;
}

std::string ReadFile(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

bool IsRunning(pid_t pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat"));
  return !stat.empty() && stat[stat.rfind(')') + 2] != 'Z';
}

Arguments Banyan(const Arguments& arguments) {
  return Arguments{std::filesystem::absolute("cli/banyan")} + arguments;
}

Process::Process(const Arguments& command, const Variables& variables)
    : out_path_(ScratchPath("out")), err_path_(ScratchPath("err")) {
  Arguments line = {"env"};
  for (const auto& [name, value] : variables) line.push_back(absl::StrCat(name, "=", value));
  line = line + command;
  std::vector<char*> pointers;
  for (std::string& argument : line) pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  pid_ = fork();
  CHECK_GE(pid_, 0);
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open(out_path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open(err_path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
  execvp(pointers[0], pointers.data());
  _exit(127);
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

int Process::Wait(absl::Duration timeout) {
  Eventually(
      [&] {
        if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
          status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        }
        return status_.has_value();
      },
      timeout);
  return status_.value_or(-1);
}

void Process::Signal(int signal) const {
  if (!status_) kill(pid_, signal);
}

}  // namespace banyan::testing
