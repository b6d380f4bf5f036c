load("//tools:rules.bzl", "banyan_binary", "banyan_library", "banyan_test")

banyan_library(
    name = "simulator",
    testonly = True,
    srcs = [
        "cluster.cc",
        "datagram_fabric.cc",
        "process.cc",
        "scripted_job.cc",
    ],
    hdrs = glob(["*.h"]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//relay",
        "//scheduler",
        "//server",
        "//worker/protocol",
    ],
)

banyan_test(
    name = "sim_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":simulator",
        "//tests/support:process",
    ],
)

banyan_binary(
    name = "scale",
    testonly = True,
    srcs = ["scale.cc"],
    deps = [":simulator"],
)
