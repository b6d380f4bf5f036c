load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:server_and_above"])

banyan_library(
    name = "state",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//model",
        "//memory",
        "//net/wire",
    ],
)
