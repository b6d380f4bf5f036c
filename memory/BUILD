load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:memory_and_above"])

banyan_library(
    name = "memory",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = ["//base"],
)
