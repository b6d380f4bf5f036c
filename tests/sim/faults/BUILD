load("//tools:rules.bzl", "banyan_binary", "banyan_library", "banyan_test")

package(default_testonly = True)

banyan_library(
    name = "fault_scenario",
    srcs = [
        "fault_scenario.cc",
        "oracle.cc",
        "sim_worker.cc",
    ],
    hdrs = glob(["*.h"]),
    deps = ["//tests/sim:simulator"],
)

banyan_binary(
    name = "simulate",
    srcs = ["simulate.cc"],
    deps = [":fault_scenario"],
)

banyan_test(
    name = "fault_scenario_test",
    srcs = ["fault_scenario_test.cc"],
    deps = [":fault_scenario"],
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
    deps = [":fault_scenario"],
)
