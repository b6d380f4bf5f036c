load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "forwarding_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # It needs the real root, and makes namespaces of its own.
    tags = ["no-sandbox"],
    deps = [
        "//net/engine",
        "//net/forwarding",
        "//tests/support:bare_relay",
        "//tests/support:daemons",
    ],
)
