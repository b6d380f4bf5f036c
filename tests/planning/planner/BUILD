load("//tools:rules.bzl", "banyan_library", "banyan_test")

banyan_library(
    name = "support",
    testonly = True,
    srcs = [
        "exact.cc",
        "graphs.cc",
    ],
    hdrs = [
        "exact.h",
        "graphs.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//planning/planner",
        "//planning/topology",
        "@env//:highs",
    ],
)

banyan_test(
    name = "planner_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":support",
        "//lab/planning:workloads",
        "//planning/planner",
        "//scheduler/fabric",
    ],
)
