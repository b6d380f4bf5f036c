load("@cuda//:paths.bzl", "NVCC")
load("//tools:rules.bzl", "banyan_binary", "banyan_library")
load(":needs_cuda.bzl", "NEEDS_CUDA")

package(default_visibility = ["//tests:__subpackages__"])

constraint_setting(name = "unmet")

# No platform has it.
constraint_value(
    name = "never",
    constraint_setting = ":unmet",
)

banyan_library(
    name = "support",
    testonly = True,
    hdrs = [
        "support.h",
        "//tests/gpu/emulator:machine.h",
    ],
    deps = [
        "//gpu",
        "//tests/support:daemons",
        "@env//:catch2",
    ],
)

# tools/gpu-bundle packs this program too.
banyan_binary(
    name = "checks",
    testonly = True,
    srcs = glob(["*_test.cc"]),
    copts = ["-Og"],
    deps = [
        ":support",
        "//tests/support:small_training",
    ],
)

# Where there is no GPU, its cases report themselves as skipped.
sh_test(
    name = "real_test",
    srcs = ["run.sh"],
    args = ["--allow-running-no-tests"],
    data = [":checks"],
    # A result must not outlive a change of GPU.
    tags = [
        "external",
        "gpu",
        "no-sandbox",
    ],
    target_compatible_with = NEEDS_CUDA,
)

sh_test(
    name = "emulated_test",
    srcs = ["run.sh"],
    data = [
        ":checks",
        "//tests/gpu/emulator:libcuda.so.1",
    ],
    env = {
        "EXPECT_GPU": "1",
        "LD_LIBRARY_PATH": "tests/gpu/emulator",
    },
)

sh_test(
    name = "machine_code_test",
    srcs = ["machine_code_test.sh"],
    args = [
        NVCC.removesuffix("nvcc") + "cuobjdump",
        "$(location //kernels/gpu:compiled.fatbin)",
    ],
    data = ["//kernels/gpu:compiled.fatbin"],
    target_compatible_with = NEEDS_CUDA,
)
