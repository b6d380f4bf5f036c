// The scheduler's status, for people and for programs.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace banyan::cli {

std::string StatusAsText(const proto::Status& status);
std::string StatusAsJson(const proto::Status& status);

// What a job's shards sent and received, beside what a classic parameter server would have sent.
std::string TrafficSummary(const proto::Status::Job& job);

}  // namespace banyan::cli
