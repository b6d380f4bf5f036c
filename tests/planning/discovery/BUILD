load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "discovery_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//lab/planning:probed_fabric",
        "//planning/discovery",
    ],
)
