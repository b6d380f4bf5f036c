load("//tools:rules.bzl", "banyan_binary", "banyan_library")

package(default_visibility = ["//:worker_and_above"])

banyan_library(
    name = "settings",
    srcs = [
        "join_options.cc",
        "launcher.cc",
        "settings.cc",
    ],
    hdrs = [
        "join_options.h",
        "launcher.h",
        "settings.h",
    ],
    deps = [
        "//net/control:registration",
        "//net/member:runtime",
    ],
)

banyan_library(
    name = "pending",
    srcs = ["pending.cc"],
    hdrs = ["pending.h"],
    deps = ["//net/member:runtime"],
)

banyan_library(
    name = "publisher",
    srcs = ["publisher.cc"],
    hdrs = ["publisher.h"],
    deps = [
        ":pending",
        ":settings",
        "//feed",
    ],
)

# The client library. Those who depend on it see the public headers alone.
banyan_library(
    name = "worker",
    srcs = [
        "abi.cc",
        "abi_support.h",
        "client.cc",
        "client.h",
        "group_abi.cc",
        "group_client.cc",
        "group_client.h",
        "mailbox.cc",
        "mailbox.h",
        "publisher_abi.cc",
        "trace_file.cc",
        "trace_file.h",
        "world.cc",
        "world.h",
    ],
    implementation_deps = [
        ":pending",
        ":publisher",
        ":settings",
        "//collective",
        "//model:safetensors",
        "//worker/protocol",
        "@env//:json",
    ],
    deps = ["//include"],
    alwayslink = True,
)

# The number rises only when a program that was linked before would stop working.
banyan_binary(
    name = "libbanyan.so.1",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libbanyan.so.1",
        # The thread of an UnmapWatch runs until the process exits.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    deps = [":worker"],
)
