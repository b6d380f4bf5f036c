load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "network",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:lab_and_above"],
    deps = [
        "//base",
        "//net/io",
        "//planning/topology",
        "@env//:absl",
    ],
)
