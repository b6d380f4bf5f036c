load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "decision_test",
    srcs = ["decision_test.cc"],
    deps = ["//scheduler"],
)
