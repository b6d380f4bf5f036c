load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:scheduler_and_above"])

SERVER = ["control_server.*"]

banyan_library(
    name = "scheduler",
    srcs = glob(
        [
            "*.cc",
            "collective/*.cc",
            "feed/*.cc",
            "job/*.cc",
            "network/*.cc",
        ],
        exclude = SERVER,
    ),
    hdrs = glob(
        [
            "*.h",
            "collective/*.h",
            "feed/*.h",
            "job/*.h",
            "network/*.h",
        ],
        exclude = SERVER,
    ),
    deps = [
        "//model:manifest",
        "//model:model_proto",
        "//net/control:documents",
        "//net/control:messages",
        "//net/control:registration",
        "//net/io",
        "//net/multicast",
        "//net/probe:limits",
        "//net/wire",
        "//planning/discovery",
        "//planning/topology",
        "//scheduler/fabric",
    ],
)

banyan_library(
    name = "control_server",
    srcs = ["control_server.cc"],
    hdrs = ["control_server.h"],
    deps = [
        ":scheduler",
        "//net/monitor:cannot_listen",
        "//proto:service",
    ],
)
