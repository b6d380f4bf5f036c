load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "commands_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//cli/fabric",
        "//tests/scheduler/topology:saved",
        "@env//:json",
    ],
)
