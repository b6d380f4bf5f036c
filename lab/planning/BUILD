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

banyan_library(
    name = "probed_fabric",
    srcs = ["probed_fabric.cc"],
    hdrs = ["probed_fabric.h"],
    visibility = ["//:lab_and_above"],
    deps = [
        "//net/probe:limits",
        "//planning/discovery",
        "//planning/planner",
    ],
)

banyan_binary(
    name = "discovery",
    srcs = ["discovery.cc"],
    deps = [":probed_fabric"],
)

banyan_binary(
    name = "weights",
    srcs = ["weights.cc"],
    deps = [
        ":workloads",
        "//scheduler",
    ],
)
