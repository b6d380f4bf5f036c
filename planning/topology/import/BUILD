load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "import",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:planning_and_above"],
    deps = [
        "//planning/topology",
        "@env//:json",
    ],
)
