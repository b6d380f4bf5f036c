load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "transport",
    hdrs = ["transport.h"],
    deps = ["//net/wire"],
)

banyan_library(
    name = "byte_stream",
    srcs = [
        "frame_reader.cc",
        "frame_writer.cc",
        "handshake.cc",
    ],
    hdrs = [
        "frame_reader.h",
        "frame_writer.h",
        "handshake.h",
    ],
    deps = ["//net/wire"],
)

banyan_library(
    name = "tcp",
    srcs = [
        "tcp_connection.cc",
        "tcp_connection.h",
        "tcp_transport.cc",
    ],
    hdrs = ["tcp_transport.h"],
    deps = [
        ":byte_stream",
        ":transport",
        "//net/io",
    ],
)
