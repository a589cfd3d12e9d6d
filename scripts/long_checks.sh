# Part of ./dev: the checks of fault tolerance that take too long for CI.

# Takes one seed to replay, or else runs 10,000 on all cores.
run_chaos() {
  build release chaos
  if [[ -n $1 ]]; then
    chaos "$1"
  else
    seq 0 500 9999 | xargs -P "$(nproc)" -I {} chaos {} 500
  fi
}

# Takes the seconds for each target. The corpus stays in the build folder, and grows.
run_fuzzers() {
  local clang name
  clang=$(type -P clang-22 || type -P clang) || die "the fuzzers need clang and its runtime libraries."
  CC=$clang CXX="$clang --driver-mode=g++" exclusively configure fuzz
  for name in frames payloads checkpoints; do build fuzz "fuzz_$name"; done
  for name in frames payloads checkpoints; do
    mkdir -p "$builds/fuzz/corpus/$name"
    ASAN_OPTIONS=detect_container_overflow=0 "$builds/fuzz/bin/fuzz_$name" -max_total_time="$1" \
      -malloc_limit_mb=65 -timeout=20 -max_len=20000 -verbosity=0 -print_final_stats=1 \
      -artifact_prefix="$builds/fuzz/" "$builds/fuzz/corpus/$name" 2>&1 | grep -v "# Uses: "
  done
}

run_long_test() {
  exclusively fetch_dataset
  python -m pytest --capture=no --quiet "tests/end_to_end/long/test_$1.py"
}
