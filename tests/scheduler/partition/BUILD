load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "partition_test",
    srcs = glob(["*.cc"]),
    deps = [
        "//lab/partition:cases",
        "//scheduler/partition",
        "//tests/scheduler/topology:saved",
    ],
)
