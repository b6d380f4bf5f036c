// A RoundMeter times a worker's rounds and counts their bytes, for its reports and for --trace. The
// member owns the meter, which outlasts declarations.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "model/model.h"
#include "net/control/phases.h"

namespace banyan::worker {

struct RoundTrace {
  struct Span {
    std::string tensor;
    absl::Time from;  // The tensor's first chunk went or came then.
    absl::Time to;    // Its last chunk did so then.
  };
  struct Progress {
    absl::Time at;
    uint64_t received_bytes;
  };

  uint64_t round = 0;
  std::array<absl::Time, net::kPhases.size() + 1> bounds;  // Each phase lies between two bounds.
  std::map<uint32_t, Span> tensors;  // Only the first tensors to move are traced.
  std::vector<Progress> progress;
};

class RoundMeter {
 public:
  // The marks say when each phase but the last ended, where that was seen.
  struct Marks {
    std::optional<absl::Time> asked;
    std::optional<absl::Time> started;
    std::optional<absl::Time> ended;  // The caller ended the round then.
    std::optional<absl::Time> answered;
  };
  struct Chunk {
    uint32_t tensor;
    uint64_t plain_bytes;
    uint64_t encoded_bytes;
  };

  // From now on, keeps the timelines of the last few rounds.
  void StartTracing() { tracing_ = true; }
  // Ranks' timelines lie side by side, so they are in real time, which is this far ahead.
  void SetTimeLost(absl::Duration lost) { time_lost_ = lost; }

  void OnSent(const Chunk& chunk) { Count(chunk, *work_.mutable_up()); }
  void OnReceived(const Chunk& chunk) { Count(chunk, *work_.mutable_down()); }
  // Gives the chunks since the last call their time.
  void Stamp(const model::Model& model, absl::Time now);
  // Another engine measures its chunks of one round with a meter like this one, which is added here
  // before that round finishes.
  RoundMeter Blank() const;
  void Add(const RoundMeter& other);
  void Finish(uint64_t round, absl::Time began, const Marks& marks, absl::Time now);
  // Skips a round that is none of the caller's.
  void Skip();

  const proto::Work& work() const { return work_; }
  const std::deque<RoundTrace>& traces() const { return traces_; }

 private:
  void Count(const Chunk& chunk, proto::Work::Bytes& bytes);

  proto::Work work_;
  bool tracing_ = false;
  absl::Duration time_lost_;
  std::vector<uint32_t> moved_;   // While tracing, these tensors have moved since the last Stamp.
  uint64_t received_before_ = 0;  // This many bytes had come down when the open round began.
  RoundTrace open_;
  std::deque<RoundTrace> traces_;
};

}  // namespace banyan::worker
