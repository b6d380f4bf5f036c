load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        "//kernels",
        "//tests/support:reference_optimizer",
        "//tests/support:targets",
    ],
)
