load(":precompiled.bzl", "precompiled_header")

[
    precompiled_header(
        name = name,
        src = "precompiled.h",
        copts = copts,
        visibility = ["//visibility:public"],
        deps = [
            "@env//:absl",
            "@env//:protobuf",
        ],
    )
    for name, copts in [
        ("precompiled_for_source", []),
        (
            "precompiled_for_tests",
            ["-Og"],
        ),
    ]
]

filegroup(
    name = "guest_scripts",
    srcs = [
        "environment.sh",
        "guest",
        "guest_init.sh",
    ],
    visibility = ["//tests:__subpackages__"],
)
