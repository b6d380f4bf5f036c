"""An aspect that runs clang-tidy on each source file of a C++ target, as a cached action."""

load("@env//:paths.bzl", "INCLUDE_FLAGS", "PREFIX")
load(":together.bzl", "SUFFIX")

_CLANG_FLAGS = INCLUDE_FLAGS + [
    "-std=c++20",
    "-DNDEBUG",
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=" + PREFIX + "/x86_64-conda-linux-gnu/sysroot",
]

# clang-tidy takes no notice of #line, so awk gives its findings in a joined file their own places.
_COMMAND = r'''
report=$1 source=$2
shift 2
"$@" >"$report" 2>&1 && exit
awk -F: -v OFS=: -v source="$source" '
  NR == FNR {
    if (split($0, parts, "\"") == 3 && parts[1] == "#line 1 ") { file = parts[2]; start = NR }
    else if (file) place[NR] = file ":" (NR - start)
    next
  }
  index($1, source) && ($2 in place) { $0 = place[$2] substr($0, length($1 $2) + 2) }
  1' "$source" "$report"
exit 1
'''

def _include_flag(folder):
    """Bazel takes the project's include/ for a system's folder too, whose headers go unchecked."""
    return ("-isystem" if "external/" in folder else "-I") + folder

def _clang_tidy(target, ctx):
    if CcInfo not in target or not hasattr(ctx.rule.files, "srcs"):
        return []
    private = getattr(ctx.rule.attr, "implementation_deps", [])
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [t[CcInfo].compilation_context for t in [target] + private],
    )
    reports = []
    for source in ctx.rule.files.srcs:
        if not source.path.endswith(".cc" if source.is_source else SUFFIX):
            continue
        report = ctx.actions.declare_file("%s.tidy/%s.txt" % (ctx.label.name, source.short_path))
        args = ctx.actions.args()
        args.add_all([report, source, ctx.file._program, "--quiet", "--config-file", ctx.file._config])
        if ctx.rule.attr.testonly:
            # Catch2's macros expand to branches and to comparisons that are never used.
            args.add("--checks=-readability-function-cognitive-complexity,-bugprone-chained-comparison," +
                     "-bugprone-unchecked-optional-access,-bugprone-throwing-static-initialization")
        args.add_all([source, "--"] + _CLANG_FLAGS)
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(context.quote_includes, before_each = "-iquote")
        args.add_all(depset(transitive = [context.includes, context.system_includes]), map_each = _include_flag)
        ctx.actions.run_shell(
            command = _COMMAND,
            arguments = [args],
            inputs = depset([source, ctx.file._config, ctx.file._program], transitive = [context.headers]),
            outputs = [report],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_program": attr.label(default = "@env//:bin/clang-tidy", allow_single_file = True),
    },
)
