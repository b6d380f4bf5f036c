filegroup(
    name = "guest_scripts",
    srcs = [
        "environment.sh",
        "guest",
        "guest_init.sh",
    ],
    visibility = ["//tests:__subpackages__"],
)
