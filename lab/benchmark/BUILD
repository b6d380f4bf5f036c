load("//tools:rules.bzl", "banyan_binary")

banyan_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//kernels",
        "@env//:benchmark",
    ],
)
