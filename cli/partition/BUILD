load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "partition",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:cli_and_above"],
    deps = [
        "//base",
        "//cli:table",
        "//cli/fabric",
        "//planning/partition",
        "//planning/topology",
        "//scheduler/page:markup",
        "@env//:absl",
    ],
)
