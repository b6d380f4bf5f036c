load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "base",
    srcs = [
        "text.cc",
        "units.cc",
    ],
    hdrs = [
        "ids.h",
        "random.h",
        "routing.h",
        "status.h",
        "system.h",
        "text.h",
        "units.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@env//:absl"],
)
