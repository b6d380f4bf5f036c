# shellcheck shell=bash
# Makes built programs run anywhere. Needs ensure_environment.

# shared_names LIBRARY...: the symbols through which these could meet another copy of themselves.
# Those are all that they define, and the weak references to C++ names that nothing defines.
shared_names() {
  "$BANYAN_PREFIX/bin/x86_64-conda-linux-gnu-nm" --dynamic --without-symbol-versions "$@" |
    awk 'NF == 3 || (NF == 2 && $2 ~ /^_Z/) { print $NF }' | LC_ALL=C sort -u
}

# make_relocatable DIR: copies the environment's libraries that DIR/bin/* and DIR/lib/*.so need
# into DIR/lib/banyan, with their licences, and has them all find each other there.
make_relocatable() {
  local patchelf=$BANYAN_PREFIX/bin/patchelf files libraries library packages package prefix file symbols renames=()
  mkdir -p "$1/lib/banyan"
  mapfile -d '' files < <(find "$1/bin" "$1/lib" -maxdepth 1 -type f -print0)

  # Every bundled library gets a name of its own. A program that has already loaded its own libstdc++
  # or OpenSSL would otherwise make Banyan use that one.
  mapfile -t libraries < <(
    LD_LIBRARY_PATH='' ldd "${files[@]}" |
      awk -v cache="$BANYAN_CACHE/env-" 'index($3, cache) == 1 { print $1 }' | sort -u
  )
  # These packages have only headers, which are compiled into the programs.
  packages=("$BANYAN_PREFIX"/licences/{asio,cli11,cpp-httplib,eigen,nlohmann_json})
  for library in "${libraries[@]}"; do
    prefix=$BANYAN_PREFIX
    [[ $library != lib@(hwloc|xml2|iconv).* ]] || prefix=$BANYAN_HWLOC
    install -m 755 "$prefix/lib/$library" "$1/lib/banyan/banyan-$library"
    renames+=(--replace-needed "$library" "banyan-$library")
    package=$(grep -lF "\"lib/$library\"" "$prefix"/conda-meta/*.json | sed -nE '1s#.*/(.*)-[^-]+-[^-]+$#\1#p')
    packages+=("$prefix/licences/$package")
  done
  mkdir -p "$1/share/banyan/licences"
  for package in "${packages[@]}"; do cp -Rf "$package" "$1/share/banyan/licences"; done

  # So do their symbols, since the loader prefers those of the program that loaded Banyan. The C++
  # runtime is no exception: its GNU-unique symbols, such as the ids of a locale's facets, are one
  # for a whole process even under RTLD_LOCAL, and two runtimes that share them break each other.
  # Banyan then has its own operator new and unwinder too. That is safe because its C boundary passes
  # no C++ object and no exception, and neither do the libraries that it loads from the host.
  symbols=$1/symbols
  shared_names "$1"/lib/banyan/* | sed 's/.*/& banyan.&/' >"$symbols"

  for file in "${files[@]}" "$1"/lib/banyan/*; do
    "$BANYAN_PREFIX/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$file"
    "$patchelf" "${renames[@]}" "$file"
    case ${file#"$1/"} in
      bin/*) "$patchelf" --set-rpath "\$ORIGIN/../lib/banyan" "$file" ;;
      lib/banyan/*) "$patchelf" --set-rpath "\$ORIGIN" --set-soname "${file##*/}" "$file" ;;
      *) "$patchelf" --set-rpath "\$ORIGIN/banyan" "$file" ;;
    esac
    # Each call leaves a dead copy of the string table behind, so the one that doubles it comes last.
    "$patchelf" --rename-dynamic-symbols "$symbols" "$file"
  done
  rm "$symbols"
}
