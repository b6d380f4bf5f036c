load("//tools:rules.bzl", "banyan_library")
load(":image.bzl", "kernel_image")

package(default_visibility = ["//:kernels_and_above"])

PROGRAMS = [
    "block_codes.h",
    "decode.h",
    "elements.h",
    "encode.h",
    "encode_tiles.h",
    "listing.h",
    "owed.h",
    "pages.h",
    "team.h",
    "top_k.h",
    "update.h",
]

kernel_image(
    name = "compiled",
    src = "kernels.cu",
    hdrs = PROGRAMS + [
        "tasks.h",
        "//kernels:formats",
    ],
)

banyan_library(
    name = "gpu",
    srcs = [":compiled"],
    hdrs = [
        "image.h",
        "tasks.h",
    ],
    deps = ["//kernels"],
)

# The kernels' own source, for running it on a processor.
banyan_library(
    name = "programs",
    testonly = True,
    hdrs = PROGRAMS,
    deps = [":gpu"],
)
