load("//tools:rules.bzl", "banyan_binary", "banyan_library")

banyan_library(
    name = "workloads",
    srcs = ["workloads.cc"],
    hdrs = ["workloads.h"],
    visibility = ["//:lab_and_above"],
    deps = [
        "//base",
        "//scheduler/fabric",
        "//planning/planner",
        "//planning/topology",
    ],
)

banyan_binary(
    name = "benchmark",
    srcs = ["benchmark.cc"],
    deps = [
        ":workloads",
        "//scheduler/fabric",
        "@env//:benchmark",
    ],
)
