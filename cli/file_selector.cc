#include "cli/file_selector.h"

#include <algorithm>
#include <vector>

#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan::cli {
namespace {

bool IsTensor(const model::Entry& entry) { return entry.kind == model::Entry::Kind::kTensor; }

absl::StatusOr<model::Box> BoxOf(const model::Entry& entry, const Json& ends) {
  if (!ends.is_array() || !std::ranges::all_of(ends, &Json::is_number_unsigned))
    return Invalid(entry.Label(), ": its selection is no list of whole numbers");
  std::vector<model::Interval> elements;
  for (size_t at = 0; at + 1 < ends.size(); at += 2)
    elements.push_back({ends[at].get<uint64_t>(), ends[at + 1].get<uint64_t>()});
  return entry.BoxOf(elements);
}

}  // namespace

absl::Status FileSelector::Ask(model::Manifest manifest) {
  manifest_ = std::move(manifest);
  id_ = absl::StrCat(absl::ToUnixNanos(absl::Now()));
  // Each tensor is dumped by itself, since a million would take gigabytes as one JSON value.
  std::string tensors;
  for (const model::Entry& entry : manifest_.entries) {
    if (!IsTensor(entry)) continue;
    absl::StrAppend(&tensors, tensors.empty() ? "" : ",\n",
                    Json::array({entry.name, entry.dtype, entry.shape}).dump());
  }
  const std::filesystem::path unfinished = folder_ / "question.part";
  BANYAN_ASSIGN_OR_RETURN(model::File file, model::File::Create(unfinished));
  BANYAN_RETURN_IF_ERROR(
      file.Append(absl::StrCat(R"({"id": )", id_, R"(, "tensors": [)", tensors, "]}\n")));
  std::error_code error;
  std::filesystem::rename(unfinished, folder_ / "question", error);
  return error ? model::FileError(error.value(), "write", folder_ / "question") : absl::OkStatus();
}

absl::StatusOr<std::optional<feed::Selection>> FileSelector::Answer() {
  const std::filesystem::path path = folder_ / ("answer-" + id_);
  const absl::StatusOr<model::File> file = model::File::Open(path);
  if (absl::IsNotFound(file.status())) return std::nullopt;
  BANYAN_RETURN_IF_ERROR(file.status());
  std::error_code ignored;
  std::filesystem::remove(path, ignored);
  BANYAN_ASSIGN_OR_RETURN(const std::string text, file->ReadText(0, file->size()));
  const Json answer = Json::parse(text, nullptr, false);
  if (answer.contains("error") && answer["error"].is_string())
    return Invalid(Printable(answer["error"].get<std::string>()));
  const model::Manifest manifest = std::exchange(manifest_, {});
  if (!answer.contains("parts") || !answer["parts"].is_array() ||
      std::ssize(answer["parts"]) != std::ranges::count_if(manifest.entries, IsTensor))
    return Invalid(Printable(path.native()), " does not have a part for each tensor");
  feed::Selection selection;
  auto next = answer["parts"].begin();
  for (const model::Entry& entry : manifest.entries) {
    selection.emplace_back();
    if (!IsTensor(entry)) continue;
    if (const Json& ends = *next++; !ends.is_null()) {
      BANYAN_ASSIGN_OR_RETURN(selection.back(), BoxOf(entry, ends));
    }
  }
  return selection;
}

}  // namespace banyan::cli
