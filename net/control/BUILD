load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "messages",
    hdrs = [
        "messages.h",
        "phases.h",
        "write_queue.h",
    ],
    deps = [
        "//base",
        "//proto:control",
    ],
)

banyan_library(
    name = "documents",
    srcs = ["documents.cc"],
    hdrs = ["documents.h"],
    deps = [
        "//model:manifest",
        "//net/wire",
        "//proto:feed",
    ],
)

banyan_library(
    name = "client",
    srcs = [
        "connect.cc",
        "control_stream.cc",
    ],
    hdrs = [
        "connect.h",
        "control_stream.h",
        "quiet_grpc.h",
    ],
    # A test links one without gRPC in its place.
    apart = ["control_stream.cc"],
    deps = [
        ":messages",
        "//net/io",
        "//net/wire",
        "//proto:service",
    ],
)

banyan_library(
    name = "registration",
    srcs = [
        "job_options.cc",
        "option_syntax.cc",
        "registration.cc",
    ],
    hdrs = [
        "job_options.h",
        "option_syntax.h",
        "registration.h",
    ],
    deps = [
        "//include",
        "//net/wire",
        "//proto:control",
    ],
)
