load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "collective_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//collective",
        "//tests/sim:simulator",
    ],
)
