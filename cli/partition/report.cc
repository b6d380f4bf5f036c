#include "cli/partition/report.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/fabric/output.h"
#include "cli/table.h"
#include "planning/topology/hostlist.h"

namespace banyan::cli {
namespace {

std::vector<std::string> HostNames(const Report& report, size_t stage) {
  std::vector<std::string> names;
  for (const partition::RankSlot& slot : report.plan.placement[stage])
    names.push_back(report.topology.name(slot.host));
  return names;
}

std::string PassageText(const std::optional<partition::Passage>& passage, double seconds) {
  return passage ? absl::StrCat(FormatSeconds(seconds), " at ", FormatRate(passage->rate)) : "-";
}

Row StageRow(const Report& report, size_t stage) {
  const partition::Partition& plan = report.plan;
  const uint32_t first = plan.choice.cuts[stage];
  const uint32_t last = plan.choice.cuts[stage + 1] - 1;
  const std::vector<partition::Layer>& layers = report.profile.layers;
  const partition::StageCost& cost = plan.costs[stage];
  std::vector<std::string> hosts = HostNames(report, stage);
  hosts.erase(std::ranges::unique(hosts).begin(), hosts.end());
  return {absl::StrCat(stage),
          planning::CompressHostlist(hosts),
          first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last),
          Quoted(layers[last].name),
          FormatSeconds(cost.forward_s),
          FormatSeconds(cost.backward_s),
          PassageText(plan.sites[stage].onward, cost.send_s),
          PassageText(plan.sites[stage].round, cost.round_s),
          FormatSize(static_cast<uint64_t>(cost.memory_bytes))};
}

Row StepRow(const std::string& what, const partition::Choice& choice,
            const partition::Choice& plan) {
  if (choice.cuts.empty()) return {what, "does not fit", "", ""};
  return {what, FormatSeconds(choice.step_s),
          absl::StrFormat("%.2fx", plan.step_s > 0 ? choice.step_s / plan.step_s : 1),
          absl::StrCat(choice.batching.count, " of ", choice.batching.size)};
}

Json BaselineJson(const partition::Choice& choice) {
  if (choice.cuts.empty()) return nullptr;
  return {{"micro_batches", choice.batching.count},
          {"step_s", Rounded(choice.step_s)},
          {"first_layers", std::vector(choice.cuts.begin(), choice.cuts.end() - 1)}};
}

}  // namespace

void WriteText(const Report& report, std::ostream& out) {
  const partition::Partition& plan = report.plan;
  std::vector<Row> stages = {
      {"STAGE", "HOSTS", "LAYERS", "ENDS WITH", "FORWARD", "BACKWARD", "SEND", "ROUND", "MEMORY"}};
  for (size_t stage = 0; stage < plan.costs.size(); ++stage)
    stages.push_back(StageRow(report, stage));
  out << Counted(plan.terms.stages, "stage") << " of " << Counted(plan.terms.replicas, "replica")
      << " under " << ScheduleName(plan.terms.schedule)
      << ". Forward, backward and send are for one micro-batch.\n"
      << Table(std::move(stages)) << "\n"
      << Table({{"SPLIT", "PREDICTED STEP", "AGAINST THE PLAN", "MICRO-BATCHES"},
                StepRow(plan.exact ? "The plan, best in this placement" : "The plan", plan.choice,
                        plan.choice),
                StepRow("Even", plan.even, plan.choice),
                StepRow("Random, the median", plan.random, plan.choice)})
      << "\n";
  WriteTimelineText(plan, out);
}

void WriteJson(const Report& report, std::ostream& out) {
  const partition::Partition& plan = report.plan;
  const partition::Choice& choice = plan.choice;
  Json stages = Json::array();
  for (size_t stage = 0; stage < plan.costs.size(); ++stage) {
    const partition::StageCost& cost = plan.costs[stage];
    stages.push_back({{"hosts", PrintableList(HostNames(report, stage))},
                      {"first_layer", choice.cuts[stage]},
                      {"last_layer", choice.cuts[stage + 1] - 1},
                      {"forward_s", Rounded(cost.forward_s)},
                      {"backward_s", Rounded(cost.backward_s)},
                      {"send_s", Rounded(cost.send_s)},
                      {"round_s", Rounded(cost.round_s)},
                      {"memory_bytes", Rounded(std::round(cost.memory_bytes))}});
  }
  out << JsonLine({{"schedule", ScheduleName(plan.terms.schedule)},
                   {"batch", plan.terms.batch},
                   {"replicas", plan.terms.replicas},
                   {"micro_batches", choice.batching.count},
                   {"micro_batch", choice.batching.size},
                   {"step_s", Rounded(choice.step_s)},
                   {"exact", plan.exact},
                   {"stages", std::move(stages)},
                   {"even", BaselineJson(plan.even)},
                   {"random", BaselineJson(plan.random)}})
      << "\n";
}

}  // namespace banyan::cli
