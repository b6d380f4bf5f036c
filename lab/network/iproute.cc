#include "lab/network/iproute.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "net/io/descriptor.h"

namespace banyan::lab {
namespace {

constexpr std::chrono::seconds kTimeToRun(60);

absl::StatusOr<std::string> FindProgram(std::string_view name) {
  const char* path = std::getenv("PATH");
  const std::string folders = absl::StrCat(path != nullptr ? path : "", ":/usr/sbin:/sbin");
  for (const std::string_view folder : absl::StrSplit(folders, ':', absl::SkipEmpty())) {
    std::string program = absl::StrCat(folder, "/", name);
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "a lab needs ", name,
      "(8), which is not on PATH: install iproute2 (on Fedora and RHEL, iproute and iproute-tc)"));
}

// Returns nothing if the writer has not closed the pipe in time.
std::optional<std::string> ReadToEnd(const net::Descriptor& pipe) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToRun;
  std::string text;
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return std::nullopt;
    pollfd readable{.fd = pipe.get(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(left.count())) <= 0) continue;
    std::array<char, 1024> bytes{};
    const ssize_t count = read(pipe.get(), bytes.data(), bytes.size());
    if (count <= 0) return text;
    text.append(bytes.data(), count);
  }
}

}  // namespace

absl::StatusOr<Iproute> Iproute::Find() {
  Iproute iproute;
  BANYAN_ASSIGN_OR_RETURN(iproute.ip_, FindProgram("ip"));
  BANYAN_ASSIGN_OR_RETURN(iproute.tc_, FindProgram("tc"));
  return iproute;
}

absl::Status Iproute::Run(const std::string& program, std::string_view script) {
  if (script.empty()) return absl::OkStatus();
  const net::Descriptor input(memfd_create("script", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!input.Write(script) || lseek(input.get(), 0, SEEK_SET) != 0 ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    return net::SystemError("cannot prepare a script for " + program);
  }
  const net::Descriptor reader(ends[0]);
  net::Descriptor writer(ends[1]);
  // An inherited SIG_IGN would have the kernel reap the child before its status is read.
  signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) return net::SystemError("cannot start " + program);
  if (child == 0) {
    dup2(input.get(), STDIN_FILENO);
    dup2(writer.get(), STDOUT_FILENO);
    dup2(writer.get(), STDERR_FILENO);
    execl(program.c_str(), program.c_str(), "-batch", "-", nullptr);
    perror("exec");
    _exit(127);
  }
  writer.Close();
  const std::optional<std::string> output = ReadToEnd(reader);
  if (!output) kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  if (!output) {
    return absl::DeadlineExceededError(
        absl::StrCat(program, " did not finish within ", kTimeToRun.count(), " s"));
  }
  if (status == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      program, " failed (",
      absl::StrReplaceAll(absl::StripAsciiWhitespace(*output), {{"\n", "; "}}),
      "); a lab needs the kernel's veth, sch_tbf and tcp_cubic modules, and for a delay "
      "sch_ingress, cls_u32 and act_mirred, which modprobe loads"));
}

}  // namespace banyan::lab
