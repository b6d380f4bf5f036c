load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:feed_and_above"])

banyan_library(
    name = "feed",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:json",
        "//model:manifest",
        "//net/control:documents",
        "//net/control:registration",
        "//net/io",
        "//net/member",
    ],
)
