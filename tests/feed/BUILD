load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "feed_test",
    srcs = ["feed_test.cc"],
    deps = [
        "//feed",
        "//tests/sim:simulator",
    ],
)
