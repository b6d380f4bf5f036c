load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "network_test",
    srcs = ["network_test.cc"],
    deps = ["//lab/network"],
)
