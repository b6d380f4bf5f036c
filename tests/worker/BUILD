load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "client_test",
    srcs = [
        "abi_test.cc",
        "client_test.cc",
        "group_test.cc",
        "inner_cluster.cc",
        "inner_cluster.h",
    ],
    tags = ["tsan"],
    deps = [
        "//cli:background_thread",
        "//net/member:runtime",
        "//scheduler",
        "//server",
        "//worker",
    ],
)
