load("//tools:rules.bzl", "banyan_library")

package(default_visibility = ["//:net_and_above"])

# It uses rdma-core's headers, and links to none of its libraries.
banyan_library(
    name = "rdma",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["@env//:hwloc"],
    linkopts = ["-ldl"],
    deps = [
        "//net/io",
        "//net/transport",
        "//net/transport:byte_stream",
        "//net/wire",
    ],
)
