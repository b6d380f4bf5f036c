load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "topology_test",
    srcs = glob(["*_test.cc"]),
    deps = ["//scheduler/topology"],
)
