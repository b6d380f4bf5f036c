load("//tools:rules.bzl", "banyan_guest_test")

banyan_guest_test(
    name = "transport_test",
    srcs = [
        "cards.h",
        "exposure_test.cc",
        "memory_test.cc",
        "transport_test.cc",
    ],
    deps = ["//tests/net:transport_suite"],
)

banyan_guest_test(
    name = "job_test",
    srcs = [
        "cards.h",
        "job_test.cc",
    ],
    deps = ["//tests/support:daemons"],
)

exports_files(["in_guest.sh"])
