load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "base_test",
    srcs = glob(["*_test.cc"]),
    deps = ["//base"],
)
