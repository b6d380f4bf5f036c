load("//tools:rules.bzl", "banyan_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

banyan_library(
    name = "process",
    srcs = ["process.cc"],
    hdrs = [
        "process.h",
        "sockets.h",
        "wiretap.h",
    ],
    deps = ["@env//:absl"],
)

banyan_library(
    name = "daemons",
    srcs = ["daemons.cc"],
    hdrs = [
        "daemons.h",
        "model_file.h",
        "ranks.h",
    ],
    data = ["//cli:banyan"],
    deps = [
        ":process",
        "//worker",
        "@env//:json",
    ],
)

banyan_library(
    name = "reference_optimizer",
    hdrs = ["reference_optimizer.h"],
    deps = ["//kernels"],
)

banyan_library(
    name = "targets",
    hdrs = ["targets.h"],
    deps = ["//kernels"],
)

banyan_library(
    name = "certificates",
    srcs = ["certificates.cc"],
    hdrs = ["certificates.h"],
    deps = [
        ":process",
        "@env//:openssl",
    ],
)

banyan_library(
    name = "small_training",
    hdrs = ["small_training.h"],
    deps = [":daemons"],
)

banyan_library(
    name = "bare_relay",
    hdrs = ["bare_relay.h"],
    deps = ["//net/engine"],
)
