# shellcheck shell=bash
# Makes built programs run anywhere. Needs ensure_environment.

# exported_by LIBRARY...
exported_by() {
  "$BANYAN_PREFIX/bin/x86_64-conda-linux-gnu-nm" --dynamic --defined-only --without-symbol-versions "$@" |
    awk 'NF == 3 && $2 != "A" { print $3 }' | LC_ALL=C sort -u
}

# make_relocatable DIR: copies the environment's libraries that DIR/bin/* and DIR/lib/*.so need
# into DIR/lib/banyan, and has them all find each other there.
make_relocatable() {
  local patchelf=$BANYAN_PREFIX/bin/patchelf files libraries library file symbols renames=()
  mkdir -p "$1/lib/banyan"
  mapfile -d '' files < <(find "$1/bin" "$1/lib" -maxdepth 1 -type f -print0)

  # Every bundled library gets a name of its own. A program that has already loaded its own libstdc++
  # or OpenSSL would otherwise make Banyan use that one.
  mapfile -t libraries < <(
    LD_LIBRARY_PATH='' ldd "${files[@]}" |
      awk -v prefix="$BANYAN_PREFIX/" 'index($3, prefix) == 1 { print $1 }' | sort -u
  )
  for library in "${libraries[@]}"; do
    install -m 755 "$BANYAN_PREFIX/lib/$library" "$1/lib/banyan/banyan-$library"
    renames+=(--replace-needed "$library" "banyan-$library")
  done

  # So do their symbols, where a library brings them into another program: the loader prefers that
  # program's own Protobuf, Abseil or gRPC, whatever their version. The C++ runtime's are stable.
  symbols=$1/symbols
  LC_ALL=C comm -23 <(exported_by "$1"/lib/banyan/*) <(exported_by "$1"/lib/banyan/banyan-lib{stdc++,gcc_s}.*) |
    sed 's/.*/& banyan.&/' >"$symbols"

  for file in "${files[@]}" "$1"/lib/banyan/*; do
    "$BANYAN_PREFIX/bin/x86_64-conda-linux-gnu-strip" --strip-unneeded "$file"
    [[ ! -e $1/lib/libbanyan.so ]] || "$patchelf" --rename-dynamic-symbols "$symbols" "$file"
    "$patchelf" "${renames[@]}" "$file"
    case ${file#"$1/"} in
      bin/*) "$patchelf" --set-rpath "\$ORIGIN/../lib/banyan" "$file" ;;
      lib/banyan/*) "$patchelf" --set-rpath "\$ORIGIN" --set-soname "${file##*/}" "$file" ;;
      *) "$patchelf" --set-rpath "\$ORIGIN/banyan" "$file" ;;
    esac
  done
  rm "$symbols"
}
