load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "commands_test",
    srcs = glob([
        "*_test.cc",
        "*.h",
    ]),
    deps = [
        "//cli/fabric",
        "//cli/partition",
        "//tests/planning/topology:saved",
        "@env//:json",
    ],
)
