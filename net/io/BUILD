load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "@env//:asio",
    ],
)
