#include "cli/partition/report.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/fabric/output.h"
#include "cli/table.h"
#include "scheduler/topology/hostlist.h"

namespace banyan::partition {
namespace {

std::vector<std::string> HostNames(const Report& report, size_t stage) {
  std::vector<std::string> names;
  for (const Seat& seat : report.plan.placement[stage])
    names.push_back(report.topology.name(seat.host));
  return names;
}

std::string PassageText(const std::optional<Passage>& passage, double seconds) {
  return passage ? absl::StrCat(FormatSeconds(seconds), " at ", FormatRate(passage->rate)) : "-";
}

Row StageRow(const Report& report, size_t stage) {
  const Partition& plan = report.plan;
  const uint32_t first = plan.choice.cuts[stage];
  const uint32_t last = plan.choice.cuts[stage + 1] - 1;
  const std::vector<Layer>& layers = report.profile.layers;
  const StageCost& cost = plan.costs[stage];
  std::vector<std::string> hosts = HostNames(report, stage);
  hosts.erase(std::ranges::unique(hosts).begin(), hosts.end());
  return {absl::StrCat(stage),
          CompressHostlist(hosts),
          first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last),
          Quoted(layers[last].name),
          FormatSeconds(cost.forward_s),
          FormatSeconds(cost.backward_s),
          PassageText(plan.sites[stage].onward, cost.send_s),
          PassageText(plan.sites[stage].round, cost.round_s),
          FormatSize(static_cast<uint64_t>(cost.memory_bytes))};
}

Row StepRow(const std::string& what, const Choice& choice, const Choice& plan) {
  if (choice.cuts.empty()) return {what, "does not fit", "", ""};
  return {what, FormatSeconds(choice.step_s),
          absl::StrFormat("%.2fx", plan.step_s > 0 ? choice.step_s / plan.step_s : 1),
          absl::StrCat(choice.batching.count, " of ", choice.batching.size)};
}

std::string BaselineJson(const Choice& choice) {
  if (choice.cuts.empty()) return "null";
  return absl::StrCat(R"({"micro_batches": )", choice.batching.count, R"(, "step_s": )",
                      JsonNumber(choice.step_s), R"(, "first_layers": [)",
                      absl::StrJoin(choice.cuts.begin(), choice.cuts.end() - 1, ", "), "]}");
}

}  // namespace

void WriteText(const Report& report, std::ostream& out) {
  const Partition& plan = report.plan;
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
  const Partition& plan = report.plan;
  const Choice& choice = plan.choice;
  out << R"({"schedule": )" << JsonString(ScheduleName(plan.terms.schedule)) << R"(, "batch": )"
      << plan.terms.batch << R"(, "replicas": )" << plan.terms.replicas << R"(, "micro_batches": )"
      << choice.batching.count << R"(, "micro_batch": )" << choice.batching.size
      << R"(, "step_s": )" << JsonNumber(choice.step_s) << R"(, "exact": )"
      << (plan.exact ? "true" : "false") << ",\n \"stages\": [";
  const auto quoted = [](std::string* text, const std::string& name) { *text += JsonString(name); };
  for (size_t stage = 0; stage < plan.costs.size(); ++stage) {
    const StageCost& cost = plan.costs[stage];
    out << (stage == 0 ? "\n" : ",\n") << R"(  {"hosts": [)"
        << absl::StrJoin(HostNames(report, stage), ", ", quoted) << R"(], "first_layer": )"
        << choice.cuts[stage] << R"(, "last_layer": )" << choice.cuts[stage + 1] - 1
        << R"(, "forward_s": )" << JsonNumber(cost.forward_s) << R"(, "backward_s": )"
        << JsonNumber(cost.backward_s) << R"(, "send_s": )" << JsonNumber(cost.send_s)
        << R"(, "round_s": )" << JsonNumber(cost.round_s) << R"(, "memory_bytes": )"
        << absl::StrFormat("%.0f", cost.memory_bytes) << "}";
  }
  out << "],\n \"even\": " << BaselineJson(plan.even)
      << ",\n \"random\": " << BaselineJson(plan.random) << "}\n";
}

}  // namespace banyan::partition
