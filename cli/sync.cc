#include "cli/sync.h"

#include <sys/stat.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/signals.h"
#include "cli/write_watch.h"
#include "feed/subscriber_member.h"
#include "model/safetensors.h"
#include "worker/join_options.h"
#include "worker/publisher.h"

namespace banyan::cli {
namespace {

constexpr absl::Duration kWatchPeriod = absl::Milliseconds(100);

std::stop_token interruption;

double UnixSeconds() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

absl::StatusOr<model::File> OpenModel(const std::string& path) {
  absl::StatusOr<model::File> file = model::File::Open(path);
  if (!file.ok()) return Invalid("--publish: ", file.status().message());
  if (const auto header = model::ReadSafetensorsHeader(*file); !header.ok())
    return Invalid("--publish: ", Printable(path), ": ", header.status().message());
  return file;
}

// A watched file may be written over, and changes are found against what it was.
absl::StatusOr<model::File> CopyOfModel(const std::string& path) {
  BANYAN_ASSIGN_OR_RETURN(const model::File file, OpenModel(path));
  const auto revision = file.Revision();
  BANYAN_ASSIGN_OR_RETURN(model::File copy, model::File::InMemory(file.size()));
  std::vector<std::byte> buffer(kMiB);
  for (uint64_t offset = 0; offset < file.size(); offset += buffer.size()) {
    const auto part = std::span(buffer).first(std::min(buffer.size(), file.size() - offset));
    BANYAN_RETURN_IF_ERROR(file.Read(offset, part));
    BANYAN_RETURN_IF_ERROR(copy.Write(offset, part));
  }
  if (file.Revision() != revision) return Invalid(Printable(path), " is still being written");
  return copy;
}

auto Identity(const std::string& path) {
  struct stat facts{};
  stat(path.c_str(), &facts);
  return std::tuple(facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

absl::Status PublishOne(worker::Publisher& publisher, model::File file, bool json) {
  const double start = UnixSeconds();
  BANYAN_ASSIGN_OR_RETURN(const proto::Version version, publisher.Publish(std::move(file)));
  PrintLine(
      json ? JsonLine(
                 {{"version", version.number()}, {"bytes", version.bytes()}, {"start_s", start}})
           : absl::StrCat("published version ", version.number(), ", ",
                          FormatSize(version.bytes())));
  return absl::OkStatus();
}

absl::Status Publish(const SyncFlags& flags, const proto::Registration& registration) {
  auto seen = Identity(flags.publish);
  BANYAN_ASSIGN_OR_RETURN(model::File file, (flags.watch ? CopyOfModel : OpenModel)(flags.publish));
  std::optional<WriteWatch> writes;
  if (flags.watch) {
    BANYAN_ASSIGN_OR_RETURN(WriteWatch started, WriteWatch::Start(flags.publish));
    writes.emplace(std::move(started));
  }
  BANYAN_ASSIGN_OR_RETURN(const auto publisher,
                          worker::Publisher::Open(worker::Settings(), registration));
  BANYAN_RETURN_IF_ERROR(PublishOne(*publisher, std::move(file), flags.json));
  if (!writes) return publisher->AwaitSubscribers(std::nullopt).status();
  for (auto published = seen; !interruption.stop_requested();) {
    absl::SleepFor(kWatchPeriod);
    const auto identity = Identity(flags.publish);
    const bool settled = std::exchange(seen, identity) == identity;
    if (writes->IsBeingWritten() || !settled || identity == published) continue;
    absl::StatusOr<model::File> copy = CopyOfModel(flags.publish);
    if (Identity(flags.publish) != identity) continue;
    published = identity;
    if (copy.ok()) {
      BANYAN_RETURN_IF_ERROR(PublishOne(*publisher, *std::move(copy), flags.json));
    } else {
      Log(absl::StrCat("warning: keeping the last version: ", copy.status().message()));
    }
  }
  return absl::OkStatus();
}

absl::Status Subscribe(const SyncFlags& flags, const proto::Registration& registration) {
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options,
                          worker::ReadMemberOptions(worker::Settings()));
  absl::StatusOr<feed::Stage> stage = feed::Stage::InFolder(flags.subscribe, registration.job());
  if (!stage.ok()) return Invalid("--subscribe: ", stage.status().message());
  BANYAN_ASSIGN_OR_RETURN(const auto runtime, worker::ConnectRuntime(options.ForFeed()));
  const auto report = [&](const feed::Image& image, uint64_t received) {
    const proto::Version& version = image.version();
    PrintLine(flags.json ? JsonLine({{"version", version.number()},
                                     {"bytes", version.bytes()},
                                     {"received_bytes", received},
                                     {"end_s", UnixSeconds()}})
                         : absl::StrCat("staged version ", version.number(), ", ",
                                        FormatSize(version.bytes()), ", from ",
                                        FormatSize(received), " received"));
  };
  feed::SubscriberMember subscriber(runtime->context(), registration, *std::move(stage), report);
  return runtime->Run(subscriber, interruption);
}

}  // namespace

absl::Status RunSync(const SyncFlags& flags) {
  if (flags.publish.empty() == flags.subscribe.empty())
    return Invalid("give either --publish FILE or --subscribe DIR");
  if (flags.watch && flags.publish.empty()) return Invalid("--watch goes with --publish");
  BANYAN_ASSIGN_OR_RETURN(const proto::Registration registration,
                          worker::ReadSoleRegistration(worker::Settings()));
  const SignalWatcher signals;
  interruption = signals.stop();
  worker::SetInterruptCheck([] { return interruption.stop_requested() ? 1 : 0; });
  absl::Status status = (flags.publish.empty() ? Subscribe : Publish)(flags, registration);
  if (!worker::IsInterrupted(status)) return status;
  return flags.watch || flags.publish.empty()
             ? absl::OkStatus()
             : absl::AbortedError("interrupted before every subscriber had the version");
}

}  // namespace banyan::cli
