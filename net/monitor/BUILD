load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "http_server",
    srcs = ["http_server.cc"],
    hdrs = ["http_server.h"],
    # The library is one large header, and serves a request every few seconds.
    copts = ["-O1"],
    deps = [
        ":cannot_listen",
        ":peer_user",
        "//net/wire",
        "@env//:httplib",
    ],
)

banyan_library(
    name = "peer_user",
    srcs = ["peer_user.cc"],
    hdrs = ["peer_user.h"],
    deps = ["//net/io"],
)

banyan_library(
    name = "health_server",
    srcs = ["health_server.cc"],
    hdrs = ["health_server.h"],
    deps = [
        ":cannot_listen",
        "@env//:grpc",
    ],
)

banyan_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        "//net/control:messages",
        "@env//:prometheus",
    ],
)

banyan_library(
    name = "cannot_listen",
    hdrs = ["cannot_listen.h"],
    deps = ["//net/io"],
)
