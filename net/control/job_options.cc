#include "net/control/job_options.h"

#include <algorithm>

namespace banyan::net {

absl::StatusOr<JobOptions> JobOptions::Parse(
    absl::FunctionRef<std::string(std::string_view)> text_of) {
  JobOptions options;
  absl::Status status;
  const auto read = [&](std::string_view name, const auto& kind, auto& value) {
    std::string text = text_of(name);
    if (text.empty()) return;
    const auto parsed = kind.Parse(name, text);
    status.Update(parsed.status());
    if (parsed.ok()) value = *parsed;
    options.given_.emplace(name, std::move(text));
  };
#define BANYAN_READ(field, type, name, scope, kind, help) \
  read(name, syntax::kind, options.values_.field);
  BANYAN_JOB_OPTIONS(BANYAN_READ, BANYAN_READ)
#undef BANYAN_READ
  BANYAN_RETURN_IF_ERROR(status);
  BANYAN_RETURN_IF_ERROR(options.Combine());
  return options;
}

absl::StatusOr<JobOptions> JobOptions::Parse(const proto::JobOptions& message) {
  return Parse([&](std::string_view name) {
    const auto found = std::ranges::find(message.given(), name, &proto::JobOptions::Option::name);
    return found != message.given().end() ? found->text() : std::string();
  });
}

absl::StatusOr<JobOptions> JobOptions::With(std::string_view name, std::string text) const {
  JobOptions changed = *this;
  changed.given_[std::string(name)] = std::move(text);
  return Parse(changed.ToProto());
}

proto::JobOptions JobOptions::ToProto() const {
  proto::JobOptions message;
  for (const auto& [name, text] : given_) {
    proto::JobOptions::Option& option = *message.add_given();
    option.set_name(name);
    option.set_text(text);
  }
  return message;
}

std::vector<std::string> JobOptions::AsFlags() const {
  Values values = values_;
  values.min_workers = workers_to_continue();
  // The mode comes first, since the default of --min-workers follows from it.
#define BANYAN_FLAG(field, type, name, scope, kind, help) syntax::kind.Format(name, values.field),
  return {BANYAN_JOB_OPTIONS(BANYAN_SKIP_ROW, BANYAN_FLAG)
              BANYAN_JOB_OPTIONS(BANYAN_FLAG, BANYAN_SKIP_ROW)};
#undef BANYAN_FLAG
}

absl::Status JobOptions::Combine() {
  if (workers() == 0) return RefuseOption("workers", "", "");
  if (min_workers() > workers())
    return Invalid("--min-workers must be at most --workers ", workers());
  BANYAN_ASSIGN_OR_RETURN(consistency_, ChooseConsistency());
  if (workers() % group_count() != 0 ||
      (group_count() > 1 && (may_skip_workers() || workers_to_continue() < workers())))
    return Invalid("--groups must divide --workers, and all of those must be in every round");
  BANYAN_ASSIGN_OR_RETURN(codecs_,
                          compress::Compression::Parse(
                              {compression(), feedback(), step_time_seconds(), compression_cap()}));
  if (codecs_.adaptive && deterministic())
    return Invalid("--compression adaptive follows the clock, so it cannot be --deterministic");
  return absl::OkStatus();
}

absl::StatusOr<Consistency> JobOptions::ChooseConsistency() const {
  const Values& given = values_;
  const bool closes_early = given.quorum > 0 || given.deadline_seconds > 0;
  if (given.quorum > workers())
    return Invalid("--quorum ", given.quorum, " is more than --workers ", workers());
  if (given_.contains("late") && !closes_early)
    return Invalid("--late needs --quorum or --deadline; in other modes every gradient counts");

  std::vector<std::pair<std::string_view, Consistency>> chosen;
  if (given.staleness > 0) chosen.emplace_back("--staleness", mode::Stale{given.staleness});
  if (given.asynchronous) chosen.emplace_back("--asynchronous", mode::Asynchronous());
  if (closes_early) {
    mode::Quorum quorum{.workers = given.quorum, .late = given.late};
    if (given.deadline_seconds > 0) quorum.deadline = absl::Seconds(given.deadline_seconds);
    chosen.emplace_back(given.quorum > 0 ? "--quorum" : "--deadline", quorum);
  }
  if (chosen.size() > 1) {
    return Invalid("a job has one mode of consistency, so ", chosen[0].first, " cannot go with ",
                   chosen[1].first);
  }
  if (chosen.empty() || (given.quorum == workers() && given.deadline_seconds == 0))
    return mode::Synchronous();
  if (deterministic()) {
    return Invalid("results under ", chosen[0].first,
                   " follow the clock, so they cannot be --deterministic");
  }
  return chosen[0].second;
}

uint32_t JobOptions::staleness() const {
  const auto* const stale = std::get_if<mode::Stale>(&consistency_);
  return stale != nullptr ? stale->rounds : 0;
}

uint32_t JobOptions::quorum() const {
  const auto* const quorum = std::get_if<mode::Quorum>(&consistency_);
  return quorum != nullptr ? quorum->workers : 0;
}

bool JobOptions::may_skip_workers() const {
  return asynchronous() || std::holds_alternative<mode::Quorum>(consistency_);
}

bool JobOptions::carries_late_gradients() const {
  const auto* const quorum = std::get_if<mode::Quorum>(&consistency_);
  return asynchronous() || (quorum != nullptr && quorum->late == Late::kCarry);
}

uint32_t JobOptions::workers_to_continue() const {
  return min_workers() == 0 && may_skip_workers() ? std::max(quorum(), 1U) : workers_to_start();
}

}  // namespace banyan::net
