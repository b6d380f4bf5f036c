load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:scheduler_and_above"])

banyan_library(
    name = "markup",
    hdrs = ["markup.h"],
    deps = ["//base"],
)

banyan_library(
    name = "page",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["markup.h"],
    ),
    deps = [
        ":markup",
        "//net/monitor:http_server",
        "//net/monitor:metrics",
        "//scheduler",
    ],
)
