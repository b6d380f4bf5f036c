load("//tools:rules.bzl", "banyan_test")

DEPS = ["//tests/support:daemons"]

banyan_test(
    name = "training_test",
    srcs = ["training_test.cc"],
    deps = DEPS + [
        "//tests/support:reference_optimizer",
        "//worker/workloads:random",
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
        "data_path_test",
        "doctor_test",
        "operator_test",
        "shutdown_test",
        "startup_test",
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
        "//worker/workloads:random",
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
    srcs = ["lab_test.cc"],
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
