#include "worker/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "model/file.h"
#include "net/io/event_loop.h"

namespace banyan::worker {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOpening = R"({"otherData": {"banyan_job": ")";
constexpr std::string_view kClosing = "\n]}\n";
constexpr absl::Duration kTimeToLock = absl::Seconds(30);

// Returns one rank's events, with commas between them.
std::string Events(Rank rank, const std::string& node, const std::deque<RoundTrace>& rounds) {
  const absl::Duration to_wall_clock = absl::Now() - net::MonotonicNow();
  const auto micros = [&](absl::Time time) { return absl::ToUnixMicros(time + to_wall_clock); };
  const uint32_t process = rank + 1;  // Perfetto takes process 0 for the kernel.
  std::string text;
  const auto add = [&](std::string_view kind, std::string_view name, Json event) {
    event.update({{"ph", kind}, {"name", Printable(name)}, {"pid", process}, {"tid", process}});
    absl::StrAppend(&text, text.empty() ? "" : ",\n", event.dump());
  };
  const auto slice = [&](std::string_view name, absl::Time from, absl::Time to) {
    add("X", name, {{"ts", micros(from)}, {"dur", micros(to) - micros(from)}});
  };
  add("M", "process_name",
      {{"args", {{"name", Printable(absl::StrCat("worker ", rank, " on ", node))}}}});
  add("M", "thread_name", {{"args", {{"name", "rounds"}}}});
  for (const RoundTrace& round : rounds) {
    slice(absl::StrCat("round ", round.round), round.bounds.front(), round.bounds.back());
    for (size_t phase = 0; phase < net::kPhases.size(); ++phase) {
      if (micros(round.bounds[phase]) < micros(round.bounds[phase + 1]))
        slice(net::kPhases[phase].name, round.bounds[phase], round.bounds[phase + 1]);
    }
    for (const auto& [index, span] : round.tensors) {
      const Json id = {{"local", absl::StrCat(index)}};
      add("b", span.tensor, {{"ts", micros(span.from)}, {"cat", "tensor"}, {"id2", id}});
      add("e", span.tensor, {{"ts", micros(span.to)}, {"cat", "tensor"}, {"id2", id}});
    }
    for (const auto& [at, bytes] : round.progress) {
      const uint64_t so_far = bytes - round.progress.front().received_bytes;
      add("C", "received", {{"ts", micros(at)}, {"args", {{"bytes", so_far}}}});
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TraceFile>> TraceFile::Open(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor < 0) return Invalid("--trace: ", model::FileError(errno, "write", path).message());
  std::unique_ptr<TraceFile> file(new TraceFile(descriptor, path));
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode) ||
      !kOpening.starts_with(file->Start(kOpening.size()))) {
    return Invalid("--trace: ", Quoted(path), " exists, and is not a trace of Banyan's");
  }
  return file;
}

TraceFile::~TraceFile() { close(descriptor_); }

std::string TraceFile::Start(size_t bytes) const {
  std::string text(bytes, '\0');
  text.resize(std::max<ssize_t>(pread(descriptor_, text.data(), bytes, 0), 0));
  return text;
}

absl::Status TraceFile::Lock() const {
  const absl::Time deadline = net::MonotonicNow() + kTimeToLock;
  while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK || net::MonotonicNow() > deadline)
      return model::FileError(errno, "lock", path_);
    absl::SleepFor(absl::Milliseconds(2));
  }
  return absl::OkStatus();
}

absl::Status TraceFile::Add(uint64_t job, Rank rank, const std::string& node,
                            const std::deque<RoundTrace>& rounds) const {
  const std::string events = Events(rank, node, rounds);
  const std::string opening = absl::StrCat(kOpening, job, "\"}, \"traceEvents\": [\n");
  BANYAN_RETURN_IF_ERROR(Lock());
  const absl::Cleanup unlock = [&] { flock(descriptor_, LOCK_UN); };
  const bool shared = Start(opening.size()) == opening;
  const off_t offset = shared ? lseek(descriptor_, -std::ssize(kClosing), SEEK_END) : 0;
  const std::string text = absl::StrCat(shared ? ",\n" : opening, events, kClosing);
  errno = ENOSPC;  // A short write sets no errno.
  if (pwrite(descriptor_, text.data(), text.size(), offset) != std::ssize(text) ||
      ftruncate(descriptor_, offset + std::ssize(text)) != 0) {
    return model::FileError(errno, "write", path_);
  }
  return absl::OkStatus();
}

}  // namespace banyan::worker
