load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:server_and_above"])

banyan_library(
    name = "state",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//memory",
        "//model",
        "//net/wire",
    ],
)
