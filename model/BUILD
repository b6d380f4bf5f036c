load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:model_and_above"])

banyan_library(
    name = "model",
    srcs = [
        "chunk_schedule.cc",
        "layout.cc",
        "model.cc",
    ],
    hdrs = [
        "chunk_schedule.h",
        "layout.h",
        "model.h",
    ],
    deps = [
        "//base",
        "//kernels",
    ],
)

banyan_library(
    name = "model_proto",
    srcs = ["model_proto.cc"],
    hdrs = ["model_proto.h"],
    deps = [
        ":model",
        "//proto:model",
    ],
)

banyan_library(
    name = "safetensors",
    srcs = [
        "file.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "file.h",
        "safetensors.h",
    ],
    deps = [
        "//base",
        "//kernels",
        "@env//:json",
        "@env//:simdutf",
    ],
)

# It describes the versions of feeds, and reads them from folders.
banyan_library(
    name = "manifest",
    srcs = [
        "box.cc",
        "checksum.cc",
        "manifest.cc",
        "model_folder.cc",
        "region.cc",
    ],
    hdrs = [
        "box.h",
        "checksum.h",
        "manifest.h",
        "model_folder.h",
        "region.h",
    ],
    deps = [
        ":model",
        ":safetensors",
        "//proto:manifest",
        "@env//:openssl",
    ],
)
