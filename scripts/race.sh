# Part of ./dev: the race against other tools. What only it needs goes into a venv of its own.

run_race() {
  local venv=$state/race
  ((EUID == 0)) || die "the race makes network namespaces, so it needs root: sudo ./dev bench. The other benchmarks do not."
  type -P tc >/dev/null || exclusively install_debian_packages <(echo iproute2)
  exclusively fetch_dataset
  if [[ ! -f $venv/.installed ]]; then
    quietly python -m venv "$venv"
    # It sees PyTorch and the rest through this file, also when they are in another venv.
    python -c 'import site; print(site.getsitepackages()[0])' >"$(echo "$venv"/lib/python3*/site-packages)/base.pth"
    "$venv/bin/pip" install --quiet 'hivemind==1.1.12' || say "hivemind does not install here"
    touch "$venv/.installed"
  fi
  "$venv/bin/python" benchmarks/race.py --out "$builds/race" "$@"
}
