load("//tools:rules.bzl", "banyan_library", "banyan_test")

banyan_library(
    name = "transport_suite",
    testonly = True,
    srcs = [
        "pair.cc",
        "transport_suite.cc",
    ],
    hdrs = ["pair.h"],
    copts = ["-Og"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//net/transport:network",
        "//tests/support:certificates",
        "//tests/support:process",
        "@env//:catch2",
    ],
    alwayslink = True,
)

banyan_test(
    name = "net_test",
    srcs = glob(["*_test.cc"]),
    tags = ["tsan"],
    deps = [
        ":transport_suite",
        "//net/engine",
        "//net/transport:byte_stream",
        "//scheduler",
        "//tests/support:bare_relay",
    ],
)
