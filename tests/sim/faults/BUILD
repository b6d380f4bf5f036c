load("//tools:rules.bzl", "banyan_binary", "banyan_library", "banyan_test")

package(default_testonly = True)

banyan_library(
    name = "ordeal",
    srcs = [
        "oracle.cc",
        "ordeal.cc",
        "trainee.cc",
    ],
    hdrs = glob(["*.h"]),
    deps = ["//tests/sim:simulator"],
)

banyan_binary(
    name = "simulate",
    srcs = ["simulate.cc"],
    deps = [":ordeal"],
)

banyan_test(
    name = "ordeal_test",
    srcs = ["ordeal_test.cc"],
    deps = [":ordeal"],
)

genrule(
    name = "plant",
    srcs = ["//server:replica.cc"],
    outs = ["planted_replica.cc"],
    cmd = "sed 's/stepped.id. = true;/stepped[id] = false;/' $< >$@ && ! cmp -s $< $@",
)

banyan_test(
    name = "planted_test",
    srcs = [
        "planted_replica.cc",
        "planted_test.cc",
    ],
    apart = ["planted_replica.cc"],
    deps = [":ordeal"],
)
