load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:cli_and_above"])

banyan_library(
    name = "doctor",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["doctor.h"],
    ),
    hdrs = ["doctor.h"],
    implementation_deps = [
        "//gpu",
        "//net/member:runtime",
        "//net/probe:burst",
        "//worker:settings",
        "@env//:json",
    ],
    deps = ["//base"],
)
