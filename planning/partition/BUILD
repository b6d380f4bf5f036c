load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:planning_and_above"])

banyan_library(
    name = "profile",
    srcs = ["profile.cc"],
    hdrs = ["profile.h"],
    deps = [
        "//base",
        "//planning/topology",
        "@env//:absl",
        "@env//:json",
    ],
)

banyan_library(
    name = "partition",
    srcs = glob(
        ["*.cc"],
        exclude = ["profile.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["profile.h"],
    ),
    deps = [
        ":profile",
        "//base",
        "//planning/planner",
        "@env//:absl",
    ],
)
