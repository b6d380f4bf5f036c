load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "network_test",
    srcs = glob(["*_test.cc"]) + ["bench.h"],
    deps = [
        "//lab/planning:workloads",
        "//scheduler",
    ],
)
