load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

banyan_library(
    name = "member",
    srcs = ["member.cc"],
    hdrs = ["member.h"],
    deps = [
        "//net/control:messages",
        "//net/engine",
        "//net/probe:burst",
    ],
)

banyan_library(
    name = "runtime",
    srcs = [
        "engine_threads.cc",
        "member_runtime.cc",
    ],
    hdrs = [
        "engine_threads.h",
        "member_options.h",
        "member_runtime.h",
    ],
    deps = [
        ":member",
        "//net/control:client",
        "//net/io",
        "//net/multicast:udp",
        "//net/probe:trace",
        "//net/transport:network",
    ],
)
