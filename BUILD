exports_files([".clang-tidy"])

# Imports point downward. Each group holds one folder and all that stand above it, and a folder's
# targets are visible to its own group alone.
LAYERS = [
    [
        "//cli/...",
        "//examples/...",
        "//python/...",
        "//tests/...",
    ],
    ["//lab/..."],
    ["//worker/..."],
    ["//collective/..."],
    ["//feed/..."],
    ["//server/..."],
    ["//relay/..."],
    ["//scheduler/..."],
    ["//planning/..."],
    ["//gpu/..."],
    ["//net/..."],
    ["//compress/..."],
    ["//model/..."],
    ["//memory/..."],
    ["//kernels/..."],
    ["//proto/..."],
]

[
    package_group(
        name = layer[0].strip("/.") + "_and_above",
        packages = [package for above in LAYERS[:depth + 1] for package in above],
    )
    for depth, layer in enumerate(LAYERS)
]
