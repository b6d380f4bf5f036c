#include "cli/doctor/doctor.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "worker/join_options.h"

namespace banyan::cli {
namespace {

using doctor::Finding;

std::string_view NameOf(Finding::Verdict verdict) {
  constexpr std::array<std::string_view, 4> kNames = {"ok", "note", "warning", "fault"};
  return kNames[static_cast<size_t>(verdict)];
}

std::string AsJson(const doctor::Findings& findings, const std::vector<net::ChosenPort>& cards) {
  using Json = nlohmann::ordered_json;
  Json json = {{"findings", Json::array()}, {"cards", Json::array()}};
  for (const Finding& finding : findings) {
    json["findings"].push_back({{"check", finding.check},
                                {"verdict", NameOf(finding.verdict)},
                                {"text", Printable(finding.text)}});
  }
  for (const net::ChosenPort& card : cards) {
    json["cards"].push_back({{"device", Printable(card.port.device)},
                             {"port", card.port.number},
                             {"gid", card.gid},
                             {"ip", card.interface.ip}});
  }
  return json.dump();
}

}  // namespace

absl::Status RunDoctor(bool json) {
  const worker::Settings settings;
  BANYAN_ASSIGN_OR_RETURN(net::MemberOptions options, worker::ReadMemberOptions(settings));
  BANYAN_RETURN_IF_ERROR(
      WithContext(net::ParseHostPort(options.scheduler).status(), "--scheduler"));
  BANYAN_RETURN_IF_ERROR(
      net::ChooseListen(options.network, true, net::LocalInterfaces(), {}).status());
  options.timeout = absl::Seconds(1);

  doctor::Findings findings;
  const std::vector<net::ChosenPort> cards = doctor::CheckRdma(options.rdma, findings);
  doctor::CheckSharedMemory(findings);
  doctor::CheckGpus(options.rdma, findings);
  doctor::CheckCluster(options, !settings.Text("scheduler").empty(), !cards.empty(), findings);

  if (json) {
    PrintLine(AsJson(findings, cards));
  } else {
    for (const auto& [check, verdict, text] : findings) {
      PrintLine(absl::StrFormat("%-8s %-14s %s", NameOf(verdict), check, Printable(text)));
    }
  }
  const size_t faults = std::ranges::count(findings, doctor::kFault, &Finding::verdict);
  return faults == 0 ? absl::OkStatus()
                     : absl::FailedPreconditionError("found " + Counted(faults, "fault"));
}

}  // namespace banyan::cli
