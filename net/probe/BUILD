load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "limits",
    hdrs = ["limits.h"],
    deps = ["//base"],
)

banyan_library(
    name = "burst",
    srcs = ["burst.cc"],
    hdrs = ["burst.h"],
    deps = [
        ":limits",
        "//net/transport",
        "//proto:control",
    ],
)

banyan_library(
    name = "trace",
    srcs = ["trace.cc"],
    hdrs = ["trace.h"],
    deps = [
        ":limits",
        "//net/io",
        "//proto:control",
    ],
)
