load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "fabric_test",
    srcs = glob(["*_test.cc"]) + ["support.h"],
    deps = [
        "//lab/planning:workloads",
        "//scheduler/fabric",
    ],
)
