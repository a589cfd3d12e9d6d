# Part of ./dev: the formatters, the linters, the layering check and the type checker.

sources() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

# Files that are compiled together are also checked together, since most time goes to their headers.
compiled_units() {
  local united
  united=$(sed -n 's|^ *"file": "\(.*/Unity/.*\.cxx\)".*|\1|p' "$builds/release/compile_commands.json")
  echo "$united"
  sources '*.cpp' | grep -vxF "$(xargs sed -n "s|^#include \"$root/\(.*\)\"|\1|p" <<<"$united")" | xargs ls -S
}

lint() {
  if [[ ${1:-} == --fix ]]; then
    sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format -i
    ruff format --quiet
    ruff check --quiet --fix
    return
  fi
  sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
  python scripts/check_layering.py
  ruff format --check
  ruff check
  build release python_package
  mypy
  # Largest first, so that no core is left alone with a slow file at the end.
  compiled_units | xargs -P "$(nproc)" -n 1 \
    clang-tidy -p "$builds/release" --quiet --extra-arg="-isystem$prefix/include"
  say "lint passed"
}
