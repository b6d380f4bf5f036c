// The functions here show the scheduler's status, for people and for programs.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace banyan::cli {

std::string StatusAsText(const proto::Status& status);
std::string StatusAsJson(const proto::Status& status);

// Describes a job's shards' traffic, beside what a classic parameter server would have sent.
std::string TrafficSummary(const proto::Status::Job& job);

}  // namespace banyan::cli
