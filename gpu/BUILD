load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:gpu_and_above"])

# It loads the driver at run time, and links to nothing of CUDA's.
banyan_library(
    name = "driver",
    srcs = ["driver.cc"],
    hdrs = ["driver.h"],
    linkopts = ["-ldl"],
    deps = ["//net/io"],
)

banyan_library(
    name = "gpu",
    srcs = glob(
        ["*.cc"],
        exclude = ["driver.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["driver.h"],
    ),
    deps = [
        ":driver",
        "//kernels/gpu",
        "//net/wire",
    ],
)
