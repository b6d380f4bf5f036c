#include "server/archivist.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "model/safetensors.h"
#include "net/control/messages.h"
#include "server/checkpoint/transfer.h"
#include "server/checkpoint/writer.h"

namespace banyan {
namespace {

absl::StatusOr<Archivist::Loaded> LoadState(const CheckpointSettings& settings,
                                            const BlockStore::Options& options, uint64_t below,
                                            const std::function<void(std::string_view)>& log) {
  Archivist::Loaded loaded;
  Replica::Setup& replica = loaded.replica;
  if (!settings.folder.empty()) {
    for (const TensorSpec& tensor : options.model.tensors)
      BANYAN_RETURN_IF_ERROR(CheckStorable(tensor.name));
    for (const TableSpec& table : options.model.tables)
      BANYAN_RETURN_IF_ERROR(CheckStorable(StoredRows(table, kKeys, 0).name));
    const auto restore = [&](CheckpointReader& checkpoint) {
      replica = {std::make_unique<BlockStore>(options), checkpoint.manifest().rounds, true};
      replica.progress = checkpoint.progress();
      replica.lacks_means = replica.progress.mid_step;
      return RestoreStore(checkpoint, *replica.store);
    };
    absl::Status status = UseNewestCheckpoint(settings.folder, below, restore, log);
    loaded.from_checkpoint = status.ok();
    if (status.ok()) return loaded;
    if (!absl::IsNotFound(status)) return status;
  }
  replica = {.store = std::make_unique<BlockStore>(options),
             .seeded = !settings.start_from.empty(),
             .progress = {.from_file = !settings.start_from.empty() && options.model.state_access}};
  if (!replica.seeded) return loaded;
  BANYAN_RETURN_IF_ERROR(WithContext(SeedStore(settings.start_from, *replica.store),
                                     "--start-from " + Printable(settings.start_from.native())));
  return loaded;
}

// Runs `work` in the background, and hands its result to `then`.
template <typename Work, typename Then>
void Delegate(const Background& background, Work work, Then then) {
  auto result = std::make_shared<decltype(work())>();
  background([result, work = std::move(work)]() mutable { *result = std::exchange(work, {})(); },
             [result, then = std::move(then)] { then(std::move(*result)); });
}

}  // namespace

void Archivist::Load(BlockStore::Options options, uint64_t below,
                     std::function<void(absl::StatusOr<Loaded>)> then) const {
  Delegate(setup_.background,
           std::function([settings = setup_.settings, job = setup_.job,
                          options = std::move(options), below, log = setup_.log] {
             absl::StatusOr<Loaded> loaded = LoadState(settings, options, below, log);
             if (loaded.ok() && options.shard == 0 && !settings.folder.empty())
               ClaimFolder(settings.folder, job, loaded->replica.rounds);
             return loaded;
           }),
           std::move(then));
}

absl::Status Archivist::Save(const proto::Save& save, Replica* replica) const {
  const auto fits = [save, replica] {
    return replica != nullptr &&
           (save.within_next() ? replica->IsWithin(save.rounds()) : replica->IsAt(save.rounds()));
  };
  const auto write = [this, save, replica, fits] {
    fits() ? Write(save, *replica) : Answer(proto::Saved::STEP_MOVED_ON, save);
    return absl::OkStatus();
  };
  if (!fits()) return write();
  replica->NoteSteps(save.rounds());
  return replica->AfterGathering(write);
}

void Archivist::Write(const proto::Save& save, Replica& replica) const {
  BlockStore& store = replica.store();
  const Progress& progress = replica.ProgressAt(save.rounds());
  ShardPart part{store.shard(),
                 store.model().tensors,
                 {store.blocks().begin(), store.blocks().end()},
                 store.model().tables};
  if (progress != Progress{.steps = save.rounds()}) part.progress = progress;
  Delegate(
      setup_.background,
      std::function([draft = Draft{setup_.settings.folder, save.ticket(), save.rounds()},
                     job = setup_.job, part = std::move(part),
                     snapshot = store.TakeSnapshot(progress.steps)]() -> absl::StatusOr<uint32_t> {
        BANYAN_RETURN_IF_ERROR(CheckOwner(draft.folder, job));
        return WritePart(draft, part, *snapshot);
      }),
      [this, save](const absl::StatusOr<uint32_t>& checksum) {
        Answer(proto::Saved::STEP_WRITTEN, save, checksum);
      });
  Answer(proto::Saved::STEP_HELD, save);
}

// With no checksums, the try has failed.
void Archivist::Commit(const proto::Commit& commit, const Model& model,
                       const Replica* replica) const {
  const Draft draft{setup_.settings.folder, commit.save().ticket(), commit.save().rounds()};
  if (commit.checksums().empty()) return setup_.background([draft] { DiscardDraft(draft); }, [] {});
  Manifest manifest = Manifest::Of(model);
  manifest.job = setup_.job;
  const uint64_t first_own = replica != nullptr ? replica->progress().first_own_round : UINT64_MAX;
  manifest.rounds = commit.save().rounds();
  manifest.index_checksums.assign(commit.checksums().begin(), commit.checksums().end());
  Delegate(setup_.background,
           std::function([draft, first_own, manifest = std::move(manifest),
                          keep = setup_.settings.keep]() -> absl::StatusOr<uint32_t> {
             absl::Status status = CommitDraft(draft, manifest, keep, first_own);
             if (status.ok()) return 0;
             DiscardDraft(draft);
             return status;
           }),
           [this, save = commit.save()](const absl::StatusOr<uint32_t>& outcome) {
             Answer(proto::Saved::STEP_COMMITTED, save, outcome);
           });
}

void Archivist::Answer(proto::Saved::Step step, const proto::Save& save,
                       const absl::StatusOr<uint32_t>& checksum) const {
  if (!checksum.ok()) {
    setup_.log(absl::StrCat("warning: no checkpoint of ", Counted(save.rounds(), "round"), ": ",
                            checksum.status().message()));
  }
  proto::ClientMessage message;
  proto::Saved& saved = *message.mutable_saved();
  saved.set_step(step);
  *saved.mutable_save() = save;
  saved.set_checksum(checksum.value_or(0));
  ToProto(checksum.status(), *saved.mutable_error());
  setup_.send(std::move(message));
}

}  // namespace banyan
