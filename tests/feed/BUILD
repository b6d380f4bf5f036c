load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "feed_test",
    srcs = glob(["*_test.cc"]) + ["broadcaster.h"],
    deps = [
        "//feed",
        "//tests/sim:simulator",
        "//tests/support:process",
    ],
)
