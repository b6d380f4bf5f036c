load("//tools:rules.bzl", "banyan_guest_test")

banyan_guest_test(
    name = "transport_test",
    srcs = [
        "cards.h",
        "exposure_test.cc",
        "memory_test.cc",
        "transport_test.cc",
    ],
    deps = [
        "//tests/net:transport_suite",
        "@env//:json",
    ],
)

banyan_guest_test(
    name = "job_test",
    srcs = [
        "cards.h",
        "job_test.cc",
    ],
    deps = ["//tests/support:daemons"],
)

banyan_guest_test(
    name = "gpu_direct_test",
    srcs = ["gpu_direct_test.cc"],
    data = ["//tests/gpu/emulator:libcuda.so.1"],
    deps = ["//tests/gpu:support"],
)

exports_files(["in_guest.sh"])
