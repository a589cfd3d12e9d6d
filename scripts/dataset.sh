# Part of ./dev: puts Fashion-MNIST (Zalando Research, MIT licence) into data/fashion-mnist, and the
# GNU Collaborative International Dictionary of English (GPL) into data/gcide.

dataset_site=http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
# The MD5 sums that the data set's README publishes. Debian's files differ: it compresses them anew.
dataset_sums='8d4fb7e6c68d591d4c3dfef9ec88bf0d  train-images-idx3-ubyte.gz
25c81989df183df01b3e8a0aad5dffbe  train-labels-idx1-ubyte.gz
bef4ecab320f06d8554ea6380940ec79  t10k-images-idx3-ubyte.gz
bb300cfdad3c16e7a12a480ee83cd310  t10k-labels-idx1-ubyte.gz'

# Puts the files that match the pattern $2, of the Debian package $1, into this folder. It needs no
# root: the package is unpacked, not installed.
files_from_debian() {
  cp $2 . 2>/dev/null && return
  command -v apt-get >/dev/null || return 1
  if ! apt-get download -qq "$1" 2>/dev/null; then
    # A new machine has no package lists, or stale ones.
    local private=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
    mkdir -p lists/partial cache
    apt-get "${private[@]}" update -qq 2>/dev/null || return 1
    apt-get "${private[@]}" download -qq "$1" 2>/dev/null || return 1
  fi
  dpkg-deb --extract "$1"_*.deb package && mv package$2 .
}

dataset_from_debian() {
  files_from_debian dataset-fashion-mnist '/usr/share/datasets/fashion-mnist/*-ubyte.gz'
}

dataset_from_site() {
  local file
  while read -r _ file; do
    curl --fail --silent --show-error --location --max-time 600 --output "$file" \
      "$dataset_site/$file" || return 1
  done <<<"$dataset_sums"
  md5sum --check --quiet <<<"$dataset_sums"
}

fetch_dataset() {
  local target=$root/data/fashion-mnist scratch=$state/dataset
  [[ -d $target ]] && return
  say "fetching Fashion-MNIST into $target (30 MB)"
  rm -rf "$scratch"
  mkdir -p "$scratch/complete" "$root/data"
  (cd "$scratch" && { dataset_from_debian || dataset_from_site; }) ||
    die "could not get Fashion-MNIST from apt or $dataset_site. Put its four .gz files in $target."
  mv "$scratch"/*-ubyte.gz "$scratch/complete"
  mv "$scratch/complete" "$target"
  rm -rf "$scratch"
}

fetch_dictionary() {
  local target=$root/data/gcide scratch=$state/dictionary
  [[ -f $target/gcide.dict.dz ]] && return
  say "fetching Debian's dict-gcide into $target (14 MB)"
  rm -rf "$scratch"
  mkdir -p "$scratch" "$target"
  (cd "$scratch" && files_from_debian dict-gcide /usr/share/dictd/gcide.dict.dz) ||
    die "could not get dict-gcide from apt. Put its file gcide.dict.dz in $target."
  mv "$scratch/gcide.dict.dz" "$target"
  rm -rf "$scratch"
}
