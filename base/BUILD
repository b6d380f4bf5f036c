load("//tools:rules.bzl", "banyan_library")

banyan_library(
    name = "base",
    srcs = [
        "memory_limit.cc",
        "text.cc",
        "units.cc",
    ],
    hdrs = [
        "awake_clock.h",
        "collect.h",
        "completion.h",
        "ids.h",
        "memory_limit.h",
        "random.h",
        "routing.h",
        "status.h",
        "system.h",
        "text.h",
        "turn_budget.h",
        "units.h",
        "wait_notices.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "@env//:absl",
        "@env//:simdutf",
    ],
)

banyan_library(
    name = "json",
    hdrs = ["json.h"],
    visibility = ["//visibility:public"],
    deps = [
        "@env//:absl",
        "@env//:json",
    ],
)
