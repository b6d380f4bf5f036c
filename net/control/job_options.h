// JobOptions holds the options that all of a job's workers give alike, parsed and checked.
// It is a plain value. include/banyan/options.h defines the options.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "banyan/options.h"
#include "base/routing.h"
#include "compress/options.h"
#include "model/chunk_schedule.h"
#include "net/control/option_syntax.h"
#include "net/wire/frame.h"
#include "net/wire/groups.h"
#include "net/wire/tree_part.h"
#include "proto/job.pb.h"

// Only the Python package sets this option, which net/wire/groups.h explains.
#define BANYAN_JOB_OPTIONS(JOB, MODE)        \
  BANYAN_OPTIONS(BANYAN_SKIP_ROW, JOB, MODE) \
  JOB(group_count, int, "groups", kJob, Count("N", 1, 64, 1), "")
#define BANYAN_SKIP_ROW(...)

namespace banyan::net {

enum class TransportChoice { kAuto, kTcp, kRdma };
enum class Late { kDrop, kCarry };

// docs/consistency.md describes these modes.
namespace mode {

struct Synchronous {};
struct Stale {
  uint32_t rounds = 0;
};
// A round closes once so many workers are ready, or at its deadline, whichever comes first.
struct Quorum {
  uint32_t workers = 0;  // With 0, the round takes all workers.
  std::optional<absl::Duration> deadline = std::nullopt;
  Late late = Late::kDrop;
};
struct Asynchronous {};

}  // namespace mode

using Consistency = std::variant<mode::Synchronous, mode::Stale, mode::Quorum, mode::Asynchronous>;

class JobOptions {
 public:
  // `text_of` takes an option's name, and gives its text, which is empty where it is not given.
  static absl::StatusOr<JobOptions> Parse(absl::FunctionRef<std::string(std::string_view)> text_of);
  static absl::StatusOr<JobOptions> Parse(const proto::JobOptions& message);
  // Parses a message that has been parsed before, and so cannot fail.
  static JobOptions Of(const proto::JobOptions& message) {
    return Parse(message).value_or(JobOptions());
  }
  absl::StatusOr<JobOptions> With(std::string_view name, std::string text) const;
  proto::JobOptions ToProto() const;

  // Returns every option as a flag, such as "--workers 4". Equivalent options give the same flags.
  std::vector<std::string> AsFlags() const;

  // Each JOB option has an accessor with the name of its field, such as workers().
#define BANYAN_ACCESSOR(field, type, name, scope, kind, help) \
  const decltype(syntax::kind)::Value& field() const { return values_.field; }
  BANYAN_JOB_OPTIONS(BANYAN_ACCESSOR, BANYAN_SKIP_ROW)
#undef BANYAN_ACCESSOR

  const Consistency& consistency() const { return consistency_; }
  // staleness and quorum are 0 in the modes that have no such number.
  uint32_t staleness() const;
  uint32_t quorum() const;
  // Whether a round may close without some of the workers.
  bool may_skip_workers() const;
  Groups groups() const { return {group_count(), workers() / group_count()}; }
  // Whether a gradient that misses its round counts in a later one.
  bool carries_late_gradients() const;
  bool asynchronous() const { return std::holds_alternative<mode::Asynchronous>(consistency_); }

  uint32_t workers_to_start() const { return min_workers() != 0 ? min_workers() : workers(); }
  // A job that has started goes on with this many workers.
  uint32_t workers_to_continue() const;
  const compress::Compression& codecs() const { return codecs_; }
  // Whether tree nodes may merge workers' chunks.
  bool combines() const { return !deterministic() && codecs_.lets_nodes_merge(); }

 private:
  struct Values {
#define BANYAN_VALUE(field, type, name, scope, kind, help) \
  decltype(syntax::kind)::Value field = syntax::kind.fallback;
    BANYAN_JOB_OPTIONS(BANYAN_VALUE, BANYAN_VALUE)
#undef BANYAN_VALUE
  };

  // Refuses the options that do not go together.
  absl::Status Combine();
  absl::StatusOr<Consistency> ChooseConsistency() const;

  std::map<std::string, std::string, std::less<>> given_;
  Values values_;
  Consistency consistency_;
  compress::Compression codecs_;
};

}  // namespace banyan::net
