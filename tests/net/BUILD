load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "net_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//net/transport:byte_stream",
        "//net/transport:sockets",
        "//net/tree",
        "//tests/support:process",
    ],
)
