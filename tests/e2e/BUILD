load("//tools:rules.bzl", "banyan_binary", "banyan_test")

DEPS = ["//tests/support:daemons"]

banyan_test(
    name = "training_test",
    srcs = ["training_test.cc"],
    deps = DEPS + [
        "//base",
        "//tests/support:reference_optimizer",
    ],
)

[
    banyan_test(
        name = name,
        srcs = [name + ".cc"],
        deps = DEPS,
    )
    for name in [
        "compression_test",
        "consistency_test",
        "data_path_test",
        "doctor_test",
        "operator_test",
        "recovery_test",
        "shutdown_test",
        "startup_test",
        "sync_test",
        "tensors_test",
    ]
]

banyan_test(
    name = "run_test",
    srcs = ["run_test.cc"],
    data = [
        "//examples:linear_regression",
        "//examples:spine-leaf.yaml",
    ],
    deps = DEPS + [
        "//base",
        "@env//:zlib",
    ],
)

banyan_test(
    name = "network_test",
    srcs = ["network_test.cc"],
    # It makes namespaces of its own.
    tags = ["no-sandbox"],
    deps = DEPS,
)

banyan_test(
    name = "lab_test",
    srcs = [
        "lab_test.cc",
        "labs.h",
        "learning_test.cc",
    ],
    # It makes namespaces of its own.
    tags = ["no-sandbox"],
    deps = DEPS,
)

banyan_test(
    name = "large_tensor_test",
    srcs = ["large_tensor_test.cc"],
    tags = [
        "exclusive",
        "large",
    ],
    deps = DEPS,
)

banyan_test(
    name = "security_test",
    srcs = ["security_test.cc"],
    deps = DEPS + [
        "//net/control:client",
        "//tests/support:certificates",
    ],
)

banyan_binary(
    name = "no_rename.so",
    testonly = True,
    srcs = ["no_rename.cc"],
    linkshared = True,
)

banyan_test(
    name = "ownership_test",
    srcs = ["ownership_test.cc"],
    data = [":no_rename.so"],
    deps = DEPS,
)

banyan_binary(
    name = "die_on_disk.so",
    testonly = True,
    srcs = ["die_on_disk.cc"],
    linkopts = ["-ldl"],
    linkshared = True,
)

banyan_test(
    name = "checkpoint_test",
    srcs = ["checkpoint_test.cc"],
    data = [":die_on_disk.so"] + glob(["fixtures/**"]),
    # It mounts a small disk in a namespace of its own.
    tags = ["no-sandbox"],
    deps = ["//tests/support:small_training"],
)

banyan_test(
    name = "parameters_test",
    srcs = ["parameters_test.cc"],
    data = glob(["fixtures/tables-v1/**"]),
    deps = [
        "//model",
        "//tests/support:small_training",
    ],
)
