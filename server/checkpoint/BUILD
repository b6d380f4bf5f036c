load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:server_and_above"])

banyan_library(
    name = "checkpoint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels",
        "//model:manifest",
        "//server/state",
        "@env//:json",
    ],
)
