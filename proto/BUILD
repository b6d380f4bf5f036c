load("//tools:rules.bzl", "banyan_proto_library")

package(default_visibility = ["//:proto_and_above"])

banyan_proto_library(
    name = "model",
    src = "model.proto",
)

banyan_proto_library(
    name = "plan",
    src = "plan.proto",
)

banyan_proto_library(
    name = "manifest",
    src = "manifest.proto",
)

banyan_proto_library(
    name = "job",
    src = "job.proto",
    imports = [":model"],
)

banyan_proto_library(
    name = "feed",
    src = "feed.proto",
    imports = [":job"],
)

banyan_proto_library(
    name = "group",
    src = "group.proto",
    imports = [":job"],
)

banyan_proto_library(
    name = "control",
    src = "control.proto",
    imports = [
        ":feed",
        ":group",
    ],
)

# Apart from the messages, so that only the two files that speak gRPC include its headers.
banyan_proto_library(
    name = "service",
    src = "service.proto",
    imports = [":control"],
    service = True,
)
