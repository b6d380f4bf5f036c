load("//tools:rules.bzl", "banyan_binary", "banyan_library")

banyan_library(
    name = "workloads",
    srcs = ["workloads.cc"],
    hdrs = ["workloads.h"],
    visibility = ["//:lab_and_above"],
    deps = [
        "//base",
        "//planning/planner",
        "//planning/topology",
        "//scheduler/fabric",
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
