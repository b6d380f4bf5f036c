// Barriers tracks the barriers that a worker waits in, and what the lead shard has been told.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "net/wire/frame.h"
#include "worker/protocol/call.h"

namespace banyan::worker {

class Barriers {
 public:
  void Enter(uint64_t rounds_ended, Completion done) {
    entered_ = {rounds_ended, entered_.rounds == rounds_ended ? entered_.count + 1 : 1};
    if (entered_ <= excused_) return done(absl::OkStatus());
    waiting_.emplace_back(entered_, std::move(done));
  }

  // A worker that joins others has no part in the barriers before the end of its first round.
  void ExcuseUntilAfter(std::optional<uint64_t> round) {
    excused_ = round ? net::BarrierMark{*round, UINT32_MAX} : net::BarrierMark();
  }

  // Returns the mark to send up the lead's tree, if that has not been sent yet.
  std::optional<net::BarrierMark> TakeNews(bool at_last) {
    const net::BarrierMark mark = at_last ? net::BarrierMark::JobOver() : reached();
    if (mark <= sent_) return std::nullopt;
    return sent_ = mark;
  }
  void OnNewTrees() { sent_ = {}; }

  // Returns whether any barrier has been passed.
  bool OnResume(net::BarrierMark mark) {
    const size_t before = waiting_.size();
    for (; !waiting_.empty() && waiting_.front().first <= mark; waiting_.pop_front())
      waiting_.front().second(absl::OkStatus());
    passed_ += before - waiting_.size();
    return waiting_.size() < before;
  }

  // Fails the barriers that wait, and forgets all earlier ones.
  void Fail(const absl::Status& error) {
    Barriers old = std::exchange(*this, {});
    for (auto& [mark, done] : old.waiting_) done(error);
  }

  uint64_t passed() const { return passed_; }
  bool waiting() const { return !waiting_.empty(); }
  net::BarrierMark oldest() const { return waiting_.front().first; }
  net::BarrierMark reached() const { return std::max(entered_, excused_); }

 private:
  net::BarrierMark entered_;
  net::BarrierMark excused_;
  net::BarrierMark sent_;
  uint64_t passed_ = 0;
  std::deque<std::pair<net::BarrierMark, Completion>> waiting_;
};

}  // namespace banyan::worker
