load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:relay_and_above"])

banyan_library(
    name = "relay",
    srcs = ["relay.cc"],
    hdrs = ["relay.h"],
    deps = ["//net/member"],
)
