load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "server_test",
    srcs = [
        "replica_test.cc",
        "server_test.cc",
    ],
    deps = ["//server"],
)

banyan_test(
    name = "snapshot_test",
    srcs = ["snapshot_test.cc"],
    tags = ["tsan"],
    deps = [
        "//cli:background_thread",
        "//server/checkpoint",
        "//tests/support:process",
    ],
)

banyan_test(
    name = "lease_test",
    srcs = ["lease_test.cc"],
    tags = ["tsan"],
    deps = [
        "//server/checkpoint",
        "//tests/support:process",
    ],
)
