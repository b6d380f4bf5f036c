load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "transport",
    hdrs = [
        "transport.h",
        "usage.h",
    ],
    deps = ["//net/wire"],
)

banyan_library(
    name = "byte_stream",
    srcs = [
        "cost_meter.cc",
        "frame_reader.cc",
        "frame_writer.cc",
        "handshake.cc",
        "outbox.cc",
        "outflow_meter.cc",
        "shared_memory.cc",
    ],
    hdrs = [
        "channel.h",
        "cost_meter.h",
        "frame_reader.h",
        "frame_writer.h",
        "handshake.h",
        "outbox.h",
        "outflow_meter.h",
        "shared_memory.h",
        "shared_ring.h",
    ],
    deps = [":transport"],
)

banyan_library(
    name = "network",
    srcs = [
        "connection.cc",
        "connection.h",
        "engine_router.cc",
        "engine_router.h",
        "flow.cc",
        "flow.h",
        "lent_pages.cc",
        "lent_pages.h",
        "listener.h",
        "load_meter.cc",
        "load_meter.h",
        "network_transport.cc",
        "rdma_line.cc",
        "rdma_line.h",
        "shared_memory_channel.cc",
        "shared_memory_channel.h",
        "tcp_channel.cc",
        "tcp_channel.h",
        "tls_channel.cc",
        "tls_channel.h",
        "warnings.h",
    ],
    hdrs = ["network_transport.h"],
    deps = [
        ":byte_stream",
        ":transport",
        "//net/io",
        "//net/rdma",
    ],
)
