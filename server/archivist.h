// A server's dealings with the disk: it loads a shard's state, and writes its part of checkpoints
// when the scheduler says. The disk is waited for on another thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "proto/control.pb.h"
#include "server/replica.h"

namespace banyan {

struct CheckpointSettings {
  std::filesystem::path folder;  // Empty: none are kept.
  double seconds = 600;
  uint64_t rounds = 0;
  uint32_t keep = 3;
  std::filesystem::path start_from;
};

// Runs `work` elsewhere, after all earlier work, and then `then` on the member's thread, unless the
// member has ended.
using Background =
    std::function<void(absl::AnyInvocable<void()> work, absl::AnyInvocable<void()> then)>;

class Archivist {
 public:
  struct Setup {
    CheckpointSettings settings;
    std::string job;
    Background background;
    std::function<void(std::string_view)> log;  // For any thread.
    std::function<void(proto::ClientMessage)> send;
  };
  struct Loaded {
    Replica::Setup replica;
    bool from_checkpoint = false;
  };

  explicit Archivist(Setup setup) : setup_(std::move(setup)) {}

  void Load(BlockStore::Options options, uint64_t below,
            std::function<void(absl::StatusOr<Loaded>)> then) const;
  // These two answer the scheduler. `replica` may be null.
  absl::Status Save(const proto::Save& save, Replica* replica) const;
  void Commit(const proto::Commit& commit, const Model& model, const Replica* replica) const;

 private:
  void Write(const proto::Save& save, Replica& replica) const;
  void Answer(proto::Saved::Step step, const proto::Save& save,
              const absl::StatusOr<uint32_t>& checksum = 0) const;

  const Setup setup_;
};

}  // namespace banyan
