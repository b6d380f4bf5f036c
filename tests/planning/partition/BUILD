load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "partition_test",
    srcs = glob(["*.cc"]),
    deps = [
        "//lab/partition:cases",
        "//planning/partition",
        "//tests/planning/topology:saved",
    ],
)
