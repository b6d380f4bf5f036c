#include "server/checkpointer.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "model/safetensors.h"
#include "net/control/messages.h"
#include "server/checkpoint/convert.h"
#include "server/checkpoint/folder.h"

namespace banyan::server {
namespace {

absl::StatusOr<Checkpointer::Loaded> LoadState(const CheckpointSettings& settings,
                                               const BlockStore::Options& options, uint64_t below,
                                               const std::function<void(std::string_view)>& log) {
  Checkpointer::Loaded loaded;
  Replica::Setup& replica = loaded.replica;
  if (!settings.folder.empty()) {
    for (const model::TensorSpec& tensor : options.model.tensors)
      BANYAN_RETURN_IF_ERROR(model::CheckStorable(tensor.name));
    for (const model::TableSpec& table : options.model.tables)
      BANYAN_RETURN_IF_ERROR(model::CheckStorable(StoredRows(table, kKeys, 0).name));
    const auto restore = [&](CheckpointReader& checkpoint) {
      replica = {std::make_unique<BlockStore>(options), checkpoint.manifest().rounds, true};
      replica.progress = checkpoint.progress();
      replica.lacks_means = replica.progress.mid_step;
      loaded.checkpoint = checkpoint.path();
      return RestoreStore(checkpoint, *replica.store);
    };
    const auto warn = [&](std::string_view text) { log(absl::StrCat("warning: ", text)); };
    absl::Status status = UseNewestCheckpoint(settings.folder, below, restore, warn);
    if (status.ok()) return loaded;
    if (!absl::IsNotFound(status)) return status;
    loaded.checkpoint.clear();
  }
  replica = {.store = std::make_unique<BlockStore>(options),
             .seeded = !settings.start_from.empty(),
             .progress = {.from_file = !settings.start_from.empty() && options.model.state_access}};
  if (!replica.seeded) return loaded;
  BANYAN_RETURN_IF_ERROR(WithContext(SeedStore(settings.start_from, *replica.store),
                                     "--start-from " + Printable(settings.start_from.native())));
  return loaded;
}

bool CanSave(const proto::Save& save, const Replica* replica) {
  return replica != nullptr &&
         (save.within_next() ? replica->IsWithin(save.rounds()) : replica->IsAt(save.rounds()));
}

bool IsCommitted(const Draft& draft) {
  std::error_code ignored;
  return std::filesystem::exists(draft.folder / FolderName(draft.rounds), ignored);
}

}  // namespace

Checkpointer::Checkpointer(Setup setup)
    : setup_(std::move(setup)),
      lease_(std::make_shared<FolderLease>(setup_.settings.folder, setup_.job, setup_.node)) {}

void Checkpointer::Claim(absl::Duration patience, Then then) {
  claimed_ = true;
  claim_.Start(
      [lease = lease_, run = run_, epoch = epoch_, patience,
       log = setup_.log](absl::Duration waited) {
        absl::Status status = lease->Take(run, waited, patience, epoch);
        if (absl::IsUnavailable(status) && waited == absl::ZeroDuration())
          log(absl::StrCat("waiting, since ", status.message()));
        return status;
      },
      std::move(then));
}

void Checkpointer::Reclaim(Then then) {
  claimed_ = true;
  claim_.Start(
      [lease = lease_, run = run_, epoch = epoch_,
       folder = setup_.settings.folder](absl::Duration waited) {
        BANYAN_RETURN_IF_ERROR(CheckOwner(folder, run));
        return lease->Take(run, waited, FolderLease::kTerm, epoch);
      },
      std::move(then));
}

void Checkpointer::Release() {
  claim_.Cancel();
  if (std::exchange(claimed_, false))
    setup_.background([lease = lease_] { lease->Release(); }, [] {});
}

void Checkpointer::Inspect(Then then) const {
  if (!has_folder()) return then(absl::OkStatus());
  Delegate(
      setup_.background,
      [folder = setup_.settings.folder, run = run_] { return CheckShared(folder, run); },
      std::move(then));
}

void Checkpointer::FindNewest(std::function<void(uint64_t)> then) const {
  Delegate(
      setup_.background,
      [folder = setup_.settings.folder, run = run_]() -> uint64_t {
        const absl::StatusOr<std::vector<uint64_t>> all = ListCheckpoints(folder);
        return all.ok() && !all->empty() && CheckOwner(folder, run).ok() ? all->front() : 0;
      },
      std::move(then));
}

void Checkpointer::Load(BlockStore::Options options, uint64_t below,
                        std::function<void(absl::StatusOr<Loaded>)> then) const {
  Delegate(
      setup_.background,
      [settings = setup_.settings, options = std::move(options), below, log = setup_.log] {
        absl::StatusOr<Loaded> loaded = LoadState(settings, options, below, log);
        if (loaded.ok() && options.shard == 0 && !settings.folder.empty())
          TidyFolder(settings.folder, loaded->replica.rounds);
        return loaded;
      },
      std::move(then));
}

absl::Status Checkpointer::Save(const proto::Save& save, Replica* replica) const {
  const auto write = [this, save, replica] {
    const bool held = CanSave(save, replica);
    if (held) {
      Delegate(setup_.background, PrepareWrite(save, *replica),
               [this, save](const absl::StatusOr<uint32_t>& checksum) {
                 Answer(proto::Saved::STEP_WRITTEN, save, checksum);
               });
    }
    Answer(held ? proto::Saved::STEP_HELD : proto::Saved::STEP_MOVED_ON, save);
    return absl::OkStatus();
  };
  if (!CanSave(save, replica)) return write();
  replica->NoteSteps(save.rounds());
  return replica->AfterGathering(write);
}

// With no checksums, the try has failed.
void Checkpointer::Commit(const proto::Commit& commit, const model::Model& model,
                          const Replica* replica) const {
  const proto::Save& save = commit.save();
  if (commit.checksums().empty())
    return setup_.background([draft = DraftOf(save)] { DiscardDraft(draft); }, [] {});
  Delegate(
      setup_.background,
      [finish = PrepareCommit(save, model, replica), checksums = commit.checksums()] {
        return finish({checksums.begin(), checksums.end()});
      },
      [this, save](const absl::StatusOr<std::string>& warning) {
        if (!warning.ok()) return Answer(proto::Saved::STEP_COMMITTED, save, warning.status());
        Answer(proto::Saved::STEP_COMMITTED, save, 0, *warning);
      });
}

absl::Status Checkpointer::SaveAlone(const proto::Save& save, Replica& replica,
                                     absl::Duration patience, Then then) {
  if (CanSave(save, &replica)) replica.NoteSteps(save.rounds());
  return replica.AfterGathering([this, save, &replica, patience, then = std::move(then)] {
    if (!CanSave(save, &replica)) {
      then(absl::FailedPreconditionError("the shard is in the middle of a round"));
      return absl::OkStatus();
    }
    const Draft draft = DraftOf(save);
    const auto await_others = [draft, patience, shards = replica.store().shards(),
                               finish = PrepareCommit(save, replica.model(), &replica)](
                                  const absl::Status& written, absl::Duration waited) {
      if (IsCommitted(draft)) return absl::OkStatus();
      BANYAN_RETURN_IF_ERROR(written);
      if (std::vector<uint32_t> checksums = ElectToCommit(draft, shards); !checksums.empty())
        return finish(std::move(checksums)).status();
      return absl::Status(
          waited < patience ? absl::StatusCode::kUnavailable : absl::StatusCode::kAborted,
          "not all shards have saved the same round");
    };
    Delegate(
        setup_.background,
        [draft, run = run_, write = PrepareWrite(save, replica)] {
          return IsCommitted(draft) ? CheckOwner(draft.folder, run) : write().status();
        },
        [this, await_others, then](const absl::Status& written) {
          if (absl::IsFailedPrecondition(written)) return then(written);
          lone_commit_.Start(std::bind_front(await_others, written), then);
        });
    return absl::OkStatus();
  });
}

absl::Time Checkpointer::Advance(absl::Time now) {
  return std::min(claim_.Advance(setup_.background, now),
                  lone_commit_.Advance(setup_.background, now));
}

Draft Checkpointer::DraftOf(const proto::Save& save) const {
  return {setup_.settings.folder, save.ticket(), save.rounds()};
}

std::function<absl::StatusOr<uint32_t>()> Checkpointer::PrepareWrite(const proto::Save& save,
                                                                     Replica& replica) const {
  BlockStore& store = replica.store();
  const net::Progress& progress = replica.ProgressAt(save.rounds());
  ShardPart part{store.shard(),
                 store.model().tensors,
                 {store.blocks().begin(), store.blocks().end()},
                 store.model().tables};
  if (progress != net::Progress{.steps = save.rounds()}) part.progress = progress;
  return [draft = DraftOf(save), run = run_, part = std::move(part),
          snapshot = store.TakeSnapshot(progress.steps)]() -> absl::StatusOr<uint32_t> {
    BANYAN_RETURN_IF_ERROR(CheckOwner(draft.folder, run));
    return WritePart(draft, part, *snapshot);
  };
}

std::function<absl::StatusOr<std::string>(std::vector<uint32_t>)> Checkpointer::PrepareCommit(
    const proto::Save& save, const model::Model& model, const Replica* replica) const {
  Manifest manifest = Manifest::Of(model);
  manifest.job = setup_.job;
  manifest.run = run_;
  manifest.rounds = save.rounds();
  const uint64_t first_own = replica != nullptr ? replica->progress().first_own_round : UINT64_MAX;
  return [draft = DraftOf(save), first_own, manifest = std::move(manifest),
          keep = setup_.settings.keep, log = setup_.log](std::vector<uint32_t> checksums) {
    Manifest whole = manifest;
    whole.index_checksums = std::move(checksums);
    const absl::Status owned = CheckOwner(draft.folder, manifest.run);
    absl::StatusOr<std::string> warning =
        owned.ok() ? CommitDraft(draft, std::move(whole), keep, first_own) : owned;
    if (!warning.ok()) DiscardDraft(draft);
    if (warning.ok() && !warning->empty()) log("warning: " + *warning);
    return warning;
  };
}

void Checkpointer::Answer(proto::Saved::Step step, const proto::Save& save,
                          const absl::StatusOr<uint32_t>& checksum,
                          const std::string& warning) const {
  if (!checksum.ok()) {
    setup_.log(absl::StrCat("warning: no checkpoint of ", Counted(save.rounds(), "round"), ": ",
                            checksum.status().message()));
  }
  proto::ClientMessage message;
  proto::Saved& saved = *message.mutable_saved();
  saved.set_step(step);
  *saved.mutable_save() = save;
  saved.set_warning(warning);
  saved.set_checksum(checksum.value_or(0));
  net::ToProto(checksum.status(), *saved.mutable_error());
  setup_.send(std::move(message));
}

}  // namespace banyan::server
