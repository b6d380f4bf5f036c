#include "cli/sidecars.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/text.h"

namespace banyan::cli {

void Sidecars::Start(const std::string& name, bool again, MakeMember make) {
  std::unique_ptr<Sidecar>& sidecar = sidecars_[name];
  if (sidecar && !(again && sidecar->ended)) return;
  sidecar = std::make_unique<Sidecar>();
  sidecar->thread = std::jthread(
      [this, name, &own = *sidecar, make = std::move(make)](const std::stop_token& stop) {
        const auto runtime = net::MemberRuntime::Connect(options_, stop);
        const absl::Status status =
            runtime.ok() ? (*runtime)->Run(*make(**runtime, [&own] { own.engaged = true; }), stop)
                         : runtime.status();
        if (!status.ok() && !stop.stop_requested())
          Log(absl::StrCat("warning: ", name, ": ", status.message()));
        own.ended = true;
      });
}

void Sidecars::Linger(const std::stop_token& stop) const {
  for (const auto& [name, sidecar] : sidecars_) {
    while (sidecar->engaged && !sidecar->ended && !stop.stop_requested())
      absl::SleepFor(absl::Milliseconds(5));
  }
}

}  // namespace banyan::cli
