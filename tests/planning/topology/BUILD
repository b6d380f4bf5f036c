load("//tools:rules.bzl", "banyan_library", "banyan_test")

banyan_library(
    name = "saved",
    testonly = True,
    hdrs = ["saved.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//base"],
)

banyan_test(
    name = "topology_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":saved",
        "//planning/topology",
        "//planning/topology/import",
    ],
)
