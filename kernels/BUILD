load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:kernels_and_above"])

FORMATS = [
    "codec_format.h",
    "element_type.h",
    "optimizer.h",
    "quantize.h",
]

filegroup(
    name = "formats",
    srcs = FORMATS,
)

banyan_library(
    name = "kernels",
    srcs = glob(["*.cc"]),
    hdrs = FORMATS + [
        "copy.h",
        "native_fold.h",
        "search.h",
        "sum.h",
    ],
    # Highway has each file include itself once for every instruction set.
    apart = glob(["*.cc"]),
    # Each kernel is built for SSE2, AVX2 and AVX-512. Later targets add nothing that these use,
    # and their bfloat16 instruction flushes subnormal values to zero.
    defines = ["HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)"],
    textual_hdrs = ["lanes-inl.h"],
    deps = ["@env//:highway"],
)
