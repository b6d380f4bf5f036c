load("//tools:rules.bzl", "banyan_binary", "banyan_library")

package(default_visibility = ["//:cli_and_above"])

banyan_library(
    name = "supervisor",
    srcs = ["supervisor.cc"],
    hdrs = ["supervisor.h"],
    deps = ["//net/io"],
)

banyan_library(
    name = "background_thread",
    srcs = ["background_thread.cc"],
    hdrs = ["background_thread.h"],
    deps = ["//net/io"],
)

banyan_library(
    name = "table",
    srcs = ["table.cc"],
    hdrs = ["table.h"],
    deps = ["//base"],
)

banyan_library(
    name = "commands",
    srcs = [
        "checkpoints.cc",
        "daemons.cc",
        "feed_keeper.cc",
        "feed_keeper.h",
        "file_selector.cc",
        "file_selector.h",
        "lab.cc",
        "local_cluster.cc",
        "local_cluster.h",
        "model_watch.cc",
        "model_watch.h",
        "monitor.cc",
        "operator.cc",
        "run.cc",
        "server_settings.cc",
        "signals.cc",
        "status_json.cc",
        "status_text.cc",
        "status_view.h",
        "sync.cc",
        "write_watch.cc",
        "write_watch.h",
    ],
    hdrs = [
        "checkpoints.h",
        "daemons.h",
        "lab.h",
        "monitor.h",
        "operator.h",
        "run.h",
        "server_settings.h",
        "signals.h",
        "sync.h",
    ],
    implementation_deps = [
        ":background_thread",
        ":supervisor",
        ":table",
        "//base:json",
        "//lab/network",
        "//net/forwarding",
        "//net/monitor:health_server",
        "//net/monitor:http_server",
        "//relay",
        "//scheduler:control_server",
        "//scheduler/page",
        "//server",
        "//worker:publisher",
    ],
    deps = ["//worker:settings"],
)

banyan_binary(
    name = "banyan",
    srcs = ["main.cc"] + glob(["flags/*"]),
    deps = [
        ":commands",
        "//cli/doctor",
        "//cli/fabric",
        "//cli/partition",
        "//cli/workloads",
        "//net/control:client",
        "@env//:cli11",
        "@env//:openssl",
    ],
)
