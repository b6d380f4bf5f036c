load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//net/multicast",
        "//net/transport",
        "//net/wire",
    ],
)
