load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:collective_and_above"])

banyan_library(
    name = "collective",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//gpu",
        "//net/control:registration",
        "//net/member",
    ],
)
