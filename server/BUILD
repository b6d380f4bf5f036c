load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:server_and_above"])

banyan_library(
    name = "server",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # A test links a faulty copy in its place.
    apart = ["replica.cc"],
    deps = [
        "//gpu",
        "//memory",
        "//model:model_proto",
        "//net/control:registration",
        "//net/member",
        "//server/checkpoint",
        "//server/state",
    ],
)

exports_files(
    ["replica.cc"],
    visibility = ["//tests/sim/faults:__pkg__"],
)
