load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "model_test",
    srcs = ["model_test.cc"],
    deps = ["//model"],
)
