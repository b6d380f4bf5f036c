load("//tools:rules.bzl", "banyan_binary")

banyan_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//compress",
        "//kernels",
        "//model:zeroed_array",
        "@env//:benchmark",
    ],
)

banyan_binary(
    name = "layer_split",
    srcs = ["layer_split.cc"],
    deps = [
        "//base:json",
        "//compress",
        "//worker/workloads",
    ],
)

banyan_binary(
    name = "gpu",
    srcs = ["gpu.cc"],
    deps = ["//gpu"],
)
