#include "lab/network/enclosure.h"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "lab/network/names.h"
#include "net/io/descriptor.h"

namespace banyan::lab {
namespace {

constexpr int kNamespaces = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC;

// Waits for the child, and reaps orphans as the first process of a namespace must. There is no
// deadline: the child is the user's command, or waits for it.
int AwaitChild(pid_t child, const sigset_t& watched) {
  while (true) {
    siginfo_t info{};
    const int number = sigwaitinfo(&watched, &info);
    // The terminal sends Ctrl-C to the child as well, and a second one would mean "hurry".
    const bool from_terminal = number == SIGINT && info.si_code == SI_KERNEL;
    if (number > 0 && number != SIGCHLD && !from_terminal) kill(child, number);
    int status = 0;
    while (const pid_t ended = std::max(0, waitpid(-1, &status, WNOHANG))) {
      if (ended == child) return status;
    }
  }
}

enum class OnSignal { kFail, kExitLikeShell };

// Returns only in the child, which cannot outlive its parent.
absl::Status ContinueInChild(OnSignal on_signal) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&watched, number);
  signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);
  // A parent in another process namespace has no id to look for, so a pipe shows that it lives.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return net::SystemError("cannot make a pipe");
  const net::Descriptor reader(ends[0]);
  net::Descriptor writer(ends[1]);
  const bool in_foreground = getpgrp() != 0 && tcgetpgrp(STDIN_FILENO) == getpgrp();

  const pid_t child = fork();
  if (child < 0) return net::SystemError("cannot start a process in the lab");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    writer.Close();
    if (pollfd parent_gone{.fd = reader.get()}; poll(&parent_gone, 1, 0) != 0) _exit(1);
    // The first process of a namespace would lose the signals that it does not block.
    if (getpid() != 1) sigprocmask(SIG_SETMASK, &before, nullptr);
    return absl::OkStatus();
  }
  const int status = AwaitChild(child, watched);
  // A shell in the lab takes the terminal, and cannot name this group to give it back.
  if (in_foreground && kill(-tcgetpgrp(STDIN_FILENO), 0) != 0) {
    signal(SIGTTOU, SIG_IGN);
    tcsetpgrp(STDIN_FILENO, getpgrp());
  }
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  if (on_signal == OnSignal::kExitLikeShell) _exit(128 + WTERMSIG(status));
  return absl::CancelledError(absl::StrCat("ended by signal ", WTERMSIG(status)));
}

absl::Status Unshare() {
  // A user namespace would cost root its access to other users' files, as under sudo.
  if (geteuid() == 0 && unshare(kNamespaces) == 0) return absl::OkStatus();
  const std::string user = absl::StrCat("0 ", geteuid(), " 1");
  const std::string group = absl::StrCat("0 ", getegid(), " 1");
  if (unshare(CLONE_NEWUSER | kNamespaces) != 0) return net::SystemError("cannot make namespaces");
  BANYAN_RETURN_IF_ERROR(net::WriteFile("/proc/self/setgroups", "deny"));
  BANYAN_RETURN_IF_ERROR(net::WriteFile("/proc/self/uid_map", user));
  return net::WriteFile("/proc/self/gid_map", group);
}

absl::Status MountOwnFileSystems() {
  if (mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
    return net::SystemError("cannot keep the lab's mounts to itself");
  }
  if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0) {
    return net::SystemError("cannot mount /proc");
  }
  if (mount("tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, nullptr) != 0) {
    return net::SystemError("cannot mount /dev/shm");
  }
  return absl::OkStatus();
}

bool SameFile(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

absl::Status WithNamespaceAdvice(const absl::Status& status) {
  if (status.ok()) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      status.message(),
      ". A lab needs root or user namespaces. To allow them: sysctl user.max_user_namespaces=15000 "
      "user.max_net_namespaces=15000; on older Debian, sysctl kernel.unprivileged_userns_clone=1; "
      "on Ubuntu 23.10 and later, sysctl kernel.apparmor_restrict_unprivileged_userns=0; with "
      "docker run, --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
      "--security-opt systempaths=unconfined"));
}

absl::Status EnterNewEnclosure() {
  BANYAN_RETURN_IF_ERROR(WithNamespaceAdvice(Unshare()));
  // When this first child ends, the kernel kills all others in the namespace.
  BANYAN_RETURN_IF_ERROR(ContinueInChild(OnSignal::kFail));
  BANYAN_RETURN_IF_ERROR(WithNamespaceAdvice(MountOwnFileSystems()));
  BANYAN_RETURN_IF_ERROR(ContinueInChild(OnSignal::kFail));
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  return absl::OkStatus();
}

absl::Status JoinEnclosure(pid_t lab) {
  const std::string process = absl::StrCat("/proc/", lab);
  if (access(absl::StrCat(process, "/root", kStateFolder).c_str(), F_OK) != 0) {
    return absl::NotFoundError(absl::StrCat(
        "process ", lab, " is no lab of this user's; --lab takes the id of `banyan lab` itself"));
  }
  // All namespaces are opened first, because joining the mount namespace replaces /proc.
  std::vector<net::Descriptor> namespaces;
  for (const std::string_view kind : {"user", "pid_for_children", "ipc", "net", "mnt"}) {
    const std::string path = absl::StrCat(process, "/ns/", kind);
    if (SameFile(path, absl::StrCat("/proc/self/ns/", kind))) continue;
    BANYAN_ASSIGN_OR_RETURN(net::Descriptor file, net::Descriptor::Open(path));
    namespaces.push_back(std::move(file));
  }
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::current_path(error);
  for (const net::Descriptor& file : namespaces) {
    if (setns(file.get(), 0) != 0) return net::SystemError(absl::StrCat("cannot join lab ", lab));
  }
  namespaces.clear();
  // A folder that the lab cannot see leaves the command in /.
  std::filesystem::current_path(folder, error);
  return ContinueInChild(OnSignal::kExitLikeShell);
}

}  // namespace banyan::lab
