load("//tools:rules.bzl", "banyan_binary")

banyan_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//kernels",
        "//model:zeroed_array",
        "@env//:benchmark",
    ],
)
