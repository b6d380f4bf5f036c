load("//tests/gpu:needs_cuda.bzl", "NEEDS_CUDA")
load("//tools:rules.bzl", "banyan_binary")

package(default_visibility = ["//tests:__subpackages__"])

banyan_binary(
    name = "libcuda.so.1",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # The kernels read one array through several types, as CUDA code may.
    copts = ["-fno-strict-aliasing"],
    linkopts = ["-Wl,-soname,libcuda.so.1,-Bsymbolic"],
    linkshared = True,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//gpu:driver",
        "//kernels/gpu:programs",
        "@cuda//:driver_header",
    ],
)

exports_files(["machine.h"])
