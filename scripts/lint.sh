# Part of ./dev: the formatters, linters and type checker.

sources() {
  local file
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -f $file ]] || echo "$file"
  done
}

lint() {
  if [[ ${1:-} == --fix ]]; then
    sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format -i
    ruff format --quiet
    ruff check --quiet --fix
    return
  fi
  sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror
  ruff format --check
  ruff check
  build release python_package
  mypy
  build lint proto/wire.pb.h
  # Largest first, so that no core is left alone with a slow file at the end.
  sources '*.cpp' | xargs ls -S | xargs -P "$(nproc)" -n 1 \
    clang-tidy -p "$builds/lint" --quiet --extra-arg="-isystem$prefix/include"
  say "lint passed"
}
