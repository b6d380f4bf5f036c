load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "fabric",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:scheduler_and_above"],
    deps = [
        "//base",
        "//planning/discovery",
        "//planning/planner",
        "//planning/topology",
        "@env//:absl",
    ],
)
