load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "topology",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:planning_and_above"],
    deps = [
        "//base",
        "@env//:absl",
        "@env//:simdutf",
        "@env//:yaml_cpp",
    ],
)
