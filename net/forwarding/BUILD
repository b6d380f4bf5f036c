load("@env//:paths.bzl", "PREFIX")
load("//tools:embed.bzl", "embedded")
load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

embedded(
    name = "object",
    srcs = [
        "maps.h",
        "replicate.bpf.c",
        "//net/multicast:format.h",
    ],
    # libbpf reads the maps' definitions from the debugging information.
    command = " ".join([
        PREFIX + "/bin/clang-22 --no-default-config --target=bpfel -mcpu=v2 -O2 -g",
        "-Wall -Wextra -Werror -fdebug-compilation-dir=. -fdebug-prefix-map=%s= -nostdinc" % PREFIX,
        "-isystem %s/x86_64-conda-linux-gnu/sysroot/usr/include -I." % PREFIX,
        "-c $(location replicate.bpf.c) -o $@.bin",
    ]),
    function = "net::ReplicatorObject",
    header = "net/forwarding/libbpf.h",
)

banyan_library(
    name = "forwarding",
    srcs = [
        "kernel_plane.cc",
        "libbpf.cc",
        "libbpf.h",
        "maps.h",
        "object.cc",
        "port_settings.cc",
        "port_settings.h",
    ],
    hdrs = ["kernel_plane.h"],
    apart = ["object.cc"],
    linkopts = ["-ldl"],
    deps = [
        "//net/io",
        "//net/multicast",
    ],
)
