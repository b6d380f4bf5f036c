#include "cli/sync.h"

#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/file_selector.h"
#include "cli/model_watch.h"
#include "cli/signals.h"
#include "feed/subscriber_member.h"
#include "worker/join_options.h"
#include "worker/publisher.h"

namespace banyan::cli {
namespace {

constexpr absl::Duration kWatchPeriod = absl::Milliseconds(100);

std::stop_token interruption;

double UnixSeconds() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

absl::Status PublishOne(worker::Publisher& publisher, const feed::PublishedFiles& files,
                        bool json) {
  const double start = UnixSeconds();
  BANYAN_ASSIGN_OR_RETURN(const auto committed, publisher.Offer(files.share(), {}));
  if (committed.duty) publisher.Hold(files.ImageFor(committed.commitment, committed.duty));
  const proto::Version& version = committed.commitment.version;
  PrintLine(
      json ? JsonLine(
                 {{"version", version.number()}, {"bytes", version.bytes()}, {"start_s", start}})
           : absl::StrCat("published version ", version.number(), ", ",
                          FormatSize(version.bytes())));
  return absl::OkStatus();
}

absl::Status Publish(const SyncFlags& flags, const proto::Registration& registration) {
  std::optional<ModelWatch> watch;
  if (flags.watch) {
    absl::StatusOr<ModelWatch> started = ModelWatch::Start(flags.publish);
    if (!started.ok()) return Invalid("--publish: ", started.status().message());
    watch.emplace(*std::move(started));
  }
  auto files = watch ? watch->Load() : feed::PublishedFiles::Open(flags.publish);
  if (!files.ok()) return Invalid("--publish: ", files.status().message());
  BANYAN_ASSIGN_OR_RETURN(const auto publisher,
                          worker::Publisher::Open(worker::Settings(), registration));
  BANYAN_RETURN_IF_ERROR(PublishOne(*publisher, **files, flags.json));
  if (!watch) return publisher->AwaitSubscribers(std::nullopt).status();
  while (!interruption.stop_requested()) {
    absl::SleepFor(kWatchPeriod);
    if (!watch->HasChanged(absl::Now())) continue;
    files = watch->Load();
    if (files.ok()) {
      BANYAN_RETURN_IF_ERROR(PublishOne(*publisher, **files, flags.json));
    } else {
      Log(absl::StrCat("warning: keeping the last version: ", files.status().message()));
    }
  }
  return absl::OkStatus();
}

absl::Status Subscribe(const SyncFlags& flags, const proto::Registration& registration) {
  BANYAN_ASSIGN_OR_RETURN(const net::MemberOptions options,
                          worker::ReadMemberOptions(worker::Settings()));
  absl::StatusOr<feed::Stage> stage = feed::Stage::InFolder(flags.subscribe, registration.job());
  if (!stage.ok()) return Invalid("--subscribe: ", stage.status().message());
  BANYAN_ASSIGN_OR_RETURN(const auto runtime, worker::ConnectRuntime(options.WithOneEngine()));
  const auto report = [&](const feed::Copy& copy, uint64_t received) {
    const proto::Version& version = copy.version();
    const uint64_t bytes = copy.arrangement().bytes();
    PrintLine(flags.json
                  ? JsonLine({{"version", version.number()},
                              {"bytes", bytes},
                              {"received_bytes", received},
                              {"end_s", UnixSeconds()}})
                  : absl::StrCat("staged version ", version.number(), ", ", FormatSize(bytes),
                                 ", from ", FormatSize(received), " received"));
  };
  feed::SubscriberMember subscriber(
      runtime->context(), registration, *std::move(stage), report,
      flags.select_by.empty() ? nullptr : std::make_unique<FileSelector>(flags.select_by));
  return runtime->Run(subscriber, interruption);
}

}  // namespace

absl::Status RunSync(const SyncFlags& flags) {
  if (flags.publish.empty() == flags.subscribe.empty())
    return Invalid("give either --publish PATH or --subscribe DIR");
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
