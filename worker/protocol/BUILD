load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:worker_and_above"])

banyan_library(
    name = "protocol",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//gpu",
        "//model:model_proto",
        "//net/control:registration",
        "//net/member",
    ],
)
