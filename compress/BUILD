load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:compress_and_above"])

banyan_library(
    name = "compress",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//kernels",
        "//memory",
        "//model",
    ],
)
