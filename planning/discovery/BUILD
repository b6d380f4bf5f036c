load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "discovery",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:planning_and_above"],
    deps = [
        "//base",
        "//planning/topology",
        "@env//:absl",
    ],
)
