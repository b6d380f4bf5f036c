load("//tools:rules.bzl", "banyan_library")

# The library's public headers. They include nothing else of the project.
banyan_library(
    name = "include",
    hdrs = glob(["banyan/*.h"]),
    strip_include_prefix = "/include",
    visibility = ["//visibility:public"],
)
