load("//tools:rules.bzl", "banyan_test")

banyan_test(
    name = "model_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//model",
        "//model:manifest",
    ],
)
