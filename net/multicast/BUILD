load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

exports_files(["format.h"])

banyan_library(
    name = "multicast",
    srcs = [
        "reassembly.cc",
        "receipt.cc",
        "receiver.cc",
        "route.cc",
        "seal.cc",
        "sender.cc",
    ],
    hdrs = [
        "congestion_control.h",
        "datagrams.h",
        "format.h",
        "reassembly.h",
        "receipt.h",
        "receiver.h",
        "route.h",
        "seal.h",
        "sender.h",
    ],
    deps = ["//net/wire"],
)

banyan_library(
    name = "udp",
    srcs = ["udp_network.cc"],
    hdrs = ["udp_network.h"],
    deps = [
        ":multicast",
        "//net/io",
    ],
)
