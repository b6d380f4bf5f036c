load("//tools:rules.bzl", "banyan_library", "banyan_test")

# tools/fuzz builds this with libFuzzer.
banyan_library(
    name = "decode_fuzzer",
    testonly = True,
    srcs = ["decode_fuzzer.cc"],
    hdrs = ["decode_fuzzer.h"],
    deps = ["//compress"],
)

banyan_test(
    name = "compress_test",
    srcs = glob(["*_test.cc"]) + ["support.h"],
    deps = [
        ":decode_fuzzer",
        "//compress",
        "//tests/support:targets",
    ],
)
