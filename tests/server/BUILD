load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "server_test",
    srcs = ["server_test.cc"],
    deps = ["//server"],
)
