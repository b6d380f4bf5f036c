load("//tools:rules.bzl", "banyan_binary")

# It reaches the library through its C boundary alone, and has a C++ runtime of its own.
banyan_binary(
    name = "_native.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    additional_linker_inputs = [
        "exports.lds",
        "//worker:libbanyan.so.1",
    ],
    copts = [
        "-O3",
        "-fvisibility=hidden",
    ],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "$(location //worker:libbanyan.so.1)",
        "-l:libstdc++.a",
        "-static-libgcc",
    ],
    linkshared = True,
    deps = [
        "//include",
        "@python//:nanobind",
    ],
)
