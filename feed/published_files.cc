#include "feed/published_files.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "feed/mapped_file.h"

namespace banyan::feed {

class PublishedFiles::OnDisk final : public Image {
 public:
  OnDisk(const Commitment& commitment, std::shared_ptr<const Duty> duty,
         std::shared_ptr<const PublishedFiles> files)
      : Image(commitment.version, commitment.manifest),
        duty_(std::move(duty)),
        files_(std::move(files)) {}

  const Parts& parts() const override { return duty_->parts; }
  bool intact() const override { return files_->intact(); }
  absl::StatusOr<const std::byte*> Read(size_t part, model::Interval bytes,
                                        std::vector<std::byte>& scratch) const override {
    const Duty::Source& source = duty_->sources[part];
    Place place = files_->places_[source.entry];
    place.offset += source.bytes.first + bytes.first;
    scratch.resize(std::max(scratch.size(), bytes.size()));
    BANYAN_RETURN_IF_ERROR(files_->Read(place, std::span(scratch).first(bytes.size())));
    return scratch.data();
  }

 private:
  const std::shared_ptr<const Duty> duty_;
  const std::shared_ptr<const PublishedFiles> files_;
};

absl::StatusOr<std::shared_ptr<PublishedFiles>> PublishedFiles::Open(
    const std::filesystem::path& path) {
  auto opened = std::make_shared<PublishedFiles>();
  opened->share_.is_folder = true;
  BANYAN_ASSIGN_OR_RETURN(opened->files_, model::OpenModel(path));
  for (uint32_t index = 0; index < opened->files_.size(); ++index) {
    const model::FolderFile& each = opened->files_[index];
    opened->revisions_.push_back(each.file.Revision());
    if (each.of_weights) {
      BANYAN_RETURN_IF_ERROR(opened->AddWeights(index));
      continue;
    }
    opened->share_.entries.push_back(
        model::Entry::OfBytes(model::Entry::Kind::kFile, each.name, each.file.size()));
    opened->places_.push_back({index, 0});
  }
  BANYAN_RETURN_IF_ERROR(opened->share_.Check());
  return opened;
}

absl::Status PublishedFiles::AddWeights(uint32_t file) {
  model::FolderFile& weights = files_[file];
  uint64_t end = 0;
  const auto add = [&](model::Entry entry, uint64_t bytes) {
    entry.file = share_.files.size();
    share_.entries.push_back(std::move(entry));
    places_.push_back({file, std::exchange(end, end + bytes)});
  };
  const auto frame_until = [&](uint64_t offset) {
    if (offset == end) return;
    add(model::Entry::OfBytes(model::Entry::Kind::kFraming,
                              absl::StrCat(share_.files.size(), "@", end), offset - end),
        offset - end);
  };
  for (model::StoredTensor& tensor : std::exchange(weights.tensors, {})) {
    if (tensor.offset < end && tensor.bytes > 0)
      return Invalid(Quoted(weights.name), ": tensor ", Quoted(tensor.name), " overlaps another");
    frame_until(std::max(end, tensor.offset));
    add({.name = std::move(tensor.name), .dtype = tensor.dtype, .shape = tensor.shape},
        tensor.bytes);
  }
  frame_until(weights.file.size());
  share_.files.push_back(weights.name);
  return absl::OkStatus();
}

bool PublishedFiles::intact() const {
  return std::ranges::equal(files_, revisions_, {},
                            [](const model::FolderFile& each) { return each.file.Revision(); });
}

absl::Status PublishedFiles::Read(Place place, std::span<std::byte> out) const {
  const model::File& file = files_[place.file].file;
  absl::Status status = file.Read(place.offset, out);
  if (file.Revision() == revisions_[place.file]) return status;
  return absl::DataLossError(Printable(file.name()) + " was changed while it was in use");
}

absl::Status PublishedFiles::Load() {
  uint64_t bytes = 0;
  for (const model::FolderFile& each : files_) bytes += each.file.size();
  BANYAN_ASSIGN_OR_RETURN(model::File room, model::File::InMemory(bytes));
  BANYAN_ASSIGN_OR_RETURN(MappedFile memory, MappedFile::Map(std::move(room), true));
  BANYAN_RETURN_IF_ERROR(memory.Prepare({0, bytes}));
  std::byte* next = memory.data();
  for (uint32_t file = 0; file < files_.size(); ++file) {
    BANYAN_RETURN_IF_ERROR(Read({file, 0}, {next, files_[file].file.size()}));
    loaded_.push_back(std::exchange(next, next + files_[file].file.size()));
  }
  memory_ = std::make_shared<MappedFile>(std::move(memory));
  return absl::OkStatus();
}

ImagePtr PublishedFiles::ImageFor(const Commitment& commitment,
                                  std::shared_ptr<const Duty> duty) const {
  if (!memory_) return std::make_shared<OnDisk>(commitment, std::move(duty), shared_from_this());
  std::vector<const std::byte*> data;
  for (const auto& [entry, bytes] : duty->sources)
    data.push_back(loaded_[places_[entry].file] + places_[entry].offset + bytes.first);
  return std::make_shared<Snapshot>(commitment, std::move(duty), std::move(data), memory_);
}

}  // namespace banyan::feed
