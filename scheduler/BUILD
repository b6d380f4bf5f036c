load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:scheduler_and_above"])

SERVER = ["control_server.*"]

banyan_library(
    name = "scheduler",
    srcs = glob(
        [
            "*.cc",
            "feed/*.cc",
            "job/*.cc",
        ],
        exclude = SERVER,
    ),
    hdrs = glob(
        [
            "*.h",
            "feed/*.h",
            "job/*.h",
        ],
        exclude = SERVER,
    ),
    deps = [
        "//model:model_proto",
        "//model:safetensors",
        "//net/control:messages",
        "//net/control:registration",
        "//net/io",
        "//net/multicast",
        "//net/wire",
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
