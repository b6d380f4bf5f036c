load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "fabric",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # It configures the JSON library to keep positions, for its errors.
    apart = ["requests.cc"],
    visibility = [
        "//cli:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//base",
        "//base:json",
        "//planning/planner",
        "//planning/topology",
        "//planning/topology/import",
        "//scheduler/fabric",
        "//scheduler/page:markup",
        "@env//:absl",
    ],
)
