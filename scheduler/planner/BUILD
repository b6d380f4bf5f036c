load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "planner",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:scheduler_and_above"],
    deps = [
        "//base",
        "//scheduler/topology",
        "@env//:absl",
        "@env//:highs",
    ],
)
