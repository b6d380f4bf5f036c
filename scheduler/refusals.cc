#include "scheduler/refusals.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace banyan::scheduler {
namespace {

constexpr size_t kMaxRefusalsKept = 64;
constexpr size_t kMaxRefusalsNamed = 2;
constexpr size_t kMaxRefusalBytes = 400;
constexpr absl::Duration kRefusalLife = absl::Minutes(10);

}  // namespace

void Refusals::Add(const proto::Registration& who, const absl::Status& cause, absl::Time now) {
  if (who.role() == proto::ROLE_RELAY) return;
  const std::string name =
      who.node().empty()
          ? "a client"
          : absl::StrCat(
                who.role() == proto::ROLE_SHARD ? "a server" : absl::StrCat("rank ", who.rank()),
                " on ", Quoted(who.node()));
  std::string text = absl::StrCat("the scheduler has refused ", name, ": ",
                                  Printable(cause.message().substr(0, kMaxRefusalBytes)));
  std::erase_if(latest_, [&](const Refusal& each) { return each.text == text; });
  latest_.push_front({who.job().substr(0, kMaxRefusalBytes), std::move(text), now});
  if (latest_.size() > kMaxRefusalsKept) latest_.pop_back();
}

void Refusals::ForgetOld(absl::Time now) {
  while (!latest_.empty() && now - latest_.back().at > kRefusalLife) latest_.pop_back();
}

std::vector<std::string> Refusals::Describe(std::string_view job) const {
  std::vector<std::string> clauses;
  for (const Refusal& each : latest_) {
    if (clauses.size() < kMaxRefusalsNamed && (each.job.empty() || each.job == job))
      clauses.push_back(each.text);
  }
  return clauses;
}

}  // namespace banyan::scheduler
