"""The project's C++ rules: Bazel's own, with warnings as errors."""

load(":together.bzl", "together")

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Wshadow=local",
    # GCC reports this one falsely inside Abseil's containers.
    "-Wno-maybe-uninitialized",
    "-Wno-missing-field-initializers",
    "-Werror",
]

def _compiled(name, srcs, apart, copts, deps):
    """The attributes that add the warnings, and a precompiled header if one was made with `copts`."""
    attributes = {"name": name, "srcs": together(name, srcs, apart)}
    header = {(): "precompiled_for_source", ("-Og",): "precompiled_for_tests"}.get(tuple(copts))
    if not header:
        return attributes | {"copts": _WARNINGS + copts, "deps": deps}
    return attributes | {
        "copts": _WARNINGS + copts + ["-Winvalid-pch", "-include", "tools/%s.h" % header],
        "deps": deps + ["//tools:" + header],
    }

def banyan_library(name, srcs = [], apart = [], copts = [], deps = [], **kwargs):
    """Its sources are compiled as one file, but for those that are `apart`."""
    native.cc_library(**(_compiled(name, srcs, apart, copts, deps) | kwargs))

def banyan_binary(name, srcs = [], copts = [], deps = [], **kwargs):
    native.cc_binary(**(_compiled(name, srcs, [], copts, deps) | kwargs))

def banyan_test(name, srcs = [], apart = [], deps = [], size = "small", timeout = "moderate", **kwargs):
    """A Catch2 test. Test code is barely optimised, because it takes longer to build than to run."""
    native.cc_test(
        size = size,
        timeout = timeout,
        **(_compiled(name, srcs, apart, ["-Og"], deps + ["@env//:catch2"]) | kwargs)
    )

def banyan_guest_test(name, srcs, deps, data = []):
    """A Catch2 test that runs where tools/guest provides RDMA cards."""
    program = name + "_program"
    banyan_binary(
        name = program,
        testonly = True,
        srcs = srcs,
        copts = ["-Og"],
        deps = deps + ["@env//:catch2"],
    )
    native.sh_test(
        name = name,
        srcs = ["//tests/rdma:in_guest.sh"],
        args = ["$(rootpath %s)" % program],
        data = data + [program, "//tools:guest_scripts"],
        env_inherit = ["BANYAN_CACHE", "PATH"],
        # An emulated machine needs both cores, and its kernel is kept in the cache.
        tags = ["exclusive", "guest", "no-sandbox"],
        timeout = "long",
    )

def banyan_proto_library(name, src, imports = [], service = False):
    """C++ for the messages in `src`, or with `service` for its gRPC service.

    Args:
      name: the library's name.
      src: a .proto file.
      imports: names of the banyan_proto_library targets, in this package, that `src` imports.
      service: whether to generate gRPC stubs too.
    """
    stem = src.removesuffix(".proto")
    kinds = [".pb"] + ([".grpc.pb"] if service else [])
    grpc = " --grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$(location @env//:bin/grpc_cpp_plugin)"
    native.filegroup(name = name + "_sources", srcs = [src] + [i + "_sources" for i in imports])
    native.genrule(
        name = name + "_generate",
        srcs = [src] + [i + "_sources" for i in imports],
        outs = [stem + kind + ending for kind in kinds for ending in [".h", ".cc"]],
        tools = ["@env//:bin/protoc", "@env//:bin/grpc_cpp_plugin"],
        cmd = "$(location @env//:bin/protoc) -I. --cpp_out=$(GENDIR)%s $(location %s)" %
              (grpc if service else "", src),
    )
    native.cc_library(
        name = name,
        srcs = [stem + kind + ".cc" for kind in kinds],
        hdrs = [stem + kind + ".h" for kind in kinds],
        copts = ["-w"],
        deps = imports + ["@env//:protobuf"] + (["@env//:grpc"] if service else []),
    )
