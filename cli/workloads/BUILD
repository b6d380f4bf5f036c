load("//tools:rules.bzl", "banyan_library")

package(default_visibility = [
    "//:cli_and_above",
    "//lab/benchmark:__pkg__",
])

banyan_library(
    name = "workloads",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//base:json",
        "//gpu",
        "//kernels",
        "//model",
        "//worker",
        "//worker:settings",
        "@env//:eigen",
        "@env//:zlib",
    ],
)
