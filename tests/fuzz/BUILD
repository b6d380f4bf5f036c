load("//tools:rules.bzl", "banyan_library", "banyan_test")

package(default_testonly = True)

TARGETS = {
    "checkpoints": ["//server/checkpoint"],
    "datagrams": ["//net/multicast"],
    "frames": [
        "//net/transport:byte_stream",
        "//net/engine",
    ],
    "imports": ["//planning/topology/import"],
    "plans": [
        "//net/engine",
        "//proto:plan",
    ],
    "profiles": ["//planning/partition"],
    "topologies": ["//planning/topology"],
}

# tools/fuzz builds these and the entry with libFuzzer.
[
    banyan_library(
        name = name,
        srcs = [name + ".cc"] + glob(["*.h"]),
        copts = ["-O1"],
        deps = deps,
    )
    for name, deps in TARGETS.items()
]

banyan_library(
    name = "entry",
    srcs = [
        "entry.cc",
        "target.h",
    ],
)

banyan_library(
    name = "mutations",
    srcs = [
        "mutations.cc",
        "target.h",
    ],
    deps = ["@env//:catch2"],
    alwayslink = True,
)

[
    banyan_test(
        name = name + "_test",
        deps = [
            ":mutations",
            name,
        ],
    )
    for name in TARGETS
]
