# Part of ./dev: the benchmarks and tests that need root or other tools. What only they need goes
# into venvs of their own.

# Makes the venv $1 with the packages that follow, once.
make_venv() {
  local venv=$state/$1
  [[ ! -f $venv/.installed ]] || return 0
  make_empty_venv "$venv"
  "$venv/bin/pip" install --quiet "${@:2}" || say "${*:2} does not install here"
  touch "$venv/.installed"
}

make_frameworks_venv() {
  make_venv frameworks 'transformers~=5.27' 'accelerate~=1.16' 'lightning~=2.6' 'peft~=0.22' \
    'torchao~=0.18' 'schedulefree~=1.4' 'opacus~=1.6'
}

# Takes pytest's arguments.
test_frameworks() {
  build release product
  exclusively make_frameworks_venv
  "$state/frameworks/bin/python" -m pytest "$@"
}

require_namespaces() {
  ((EUID == 0)) || die "this benchmark makes network namespaces, so it needs root: sudo ./dev bench $1."
  exclusively install_network_tools
}

run_race() {
  require_namespaces race
  exclusively fetch_dataset
  make_venv race 'hivemind==1.1.12'
  "$state/race/bin/python" benchmarks/race.py --out "$builds/race" "$@"
}

run_home() {
  require_namespaces home
  [[ " $* " != *" --vpn "* ]] ||
    exclusively install_debian_packages <(printf '%s\n' wireguard-go wireguard-tools)
  exclusively fetch_dictionary
  python benchmarks/home.py --out "$builds/home" "$@"
}

run_language() {
  exclusively fetch_dictionary
  (cd benchmarks && python -m language.tables --out "$builds/language" "$@")
}

# torchft imports a class that later releases of OpenTelemetry lack.
run_language_race() {
  require_namespaces language_race
  exclusively fetch_dictionary
  make_venv language 'torchft==0.2.0' 'opentelemetry-sdk==1.39.*'
  (cd benchmarks && "$state/language/bin/python" -m language.race --out "$builds/language" "$@")
}

run_slow_peer() {
  exclusively fetch_dictionary
  (cd benchmarks && python -m language.slow_peer --out "$builds/language" "$@")
}

run_trainer() {
  require_namespaces trainer
  exclusively make_frameworks_venv
  (cd benchmarks && "$state/frameworks/bin/python" -m language.trainer "$@")
}
