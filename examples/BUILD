load("//tools:rules.bzl", "banyan_binary")

banyan_binary(
    name = "linear_regression",
    srcs = ["linear_regression.cc"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//worker"],
)

exports_files(["spine-leaf.yaml"])
