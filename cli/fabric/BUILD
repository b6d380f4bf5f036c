load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "fabric",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base",
        "//scheduler/fabric",
        "//scheduler/page:markup",
        "//scheduler/planner",
        "//scheduler/topology",
        "//scheduler/topology/import",
        "@env//:absl",
        "//base:json",
    ],
)
