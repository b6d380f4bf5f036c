load("//tools:rules.bzl", "banyan_binary", "banyan_library")

banyan_library(
    name = "cases",
    srcs = ["cases.cc"],
    hdrs = ["cases.h"],
    visibility = ["//:lab_and_above"],
    deps = ["//planning/partition"],
)

banyan_binary(
    name = "partitioning",
    srcs = ["benchmark.cc"],
    deps = [
        ":cases",
        "//planning/topology",
    ],
)
