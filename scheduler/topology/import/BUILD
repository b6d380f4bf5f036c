load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "import",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:scheduler_and_above"],
    deps = [
        "//scheduler/topology",
        "@env//:json",
    ],
)
