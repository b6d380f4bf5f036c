load("//tools:rules.bzl", "banyan_binary")

banyan_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//compress",
        "//kernels",
        "//memory",
        "@env//:benchmark",
    ],
)

banyan_binary(
    name = "layer_split",
    srcs = ["layer_split.cc"],
    deps = [
        "//base:json",
        "//cli/workloads",
        "//compress",
    ],
)

banyan_binary(
    name = "gpu",
    srcs = ["gpu.cc"],
    deps = ["//gpu"],
)

banyan_binary(
    name = "probe",
    srcs = ["probe.cc"],
    deps = [
        "//base",
        "//base:json",
        "//kernels",
    ],
)
