# shellcheck shell=bash
# Sourced after environment.sh. find_data sets `data` to a folder with Fashion-MNIST.

# The files, with the SHA-256 of their unpacked contents.
declare -rA FILES=(
  ["train-images-idx3-ubyte.gz"]=c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
  ["train-labels-idx1-ubyte.gz"]=bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
  ["t10k-images-idx3-ubyte.gz"]=5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
  ["t10k-labels-idx1-ubyte.gz"]=0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
)

# Into $1/data. apt checks the package, and lists of its own spare it root.
fetch_with_apt() (
  command -v apt-get >/dev/null || return 1
  cd "$1" && mkdir -p lists/partial cache || return 1
  apt=(apt-get -q -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" download dataset-fashion-mnist 2>/dev/null ||
    { "${apt[@]}" update >/dev/null 2>&1; "${apt[@]}" download dataset-fashion-mnist; } || return 1
  dpkg -x dataset-fashion-mnist_*.deb unpacked && mv unpacked/usr/share/datasets/fashion-mnist data
)

fetch_from_authors() {
  local file
  mkdir -p "$1/data"
  for file in "${!FILES[@]}"; do
    download "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/$file" \
      "$1/data/$file" || return 1
    [[ $(gzip -dc "$1/data/$file" | sha256sum) == "${FILES[$file]} "* ]] || die "$file has the wrong checksum"
  done
}

find_data() {
  data=/usr/share/datasets/fashion-mnist
  [[ -d $data ]] && return
  data=$BANYAN_CACHE/fashion-mnist
  [[ -d $data ]] && return
  step "Fetching Fashion-MNIST (Zalando Research, MIT licence; 30 MB)"
  scratch=$(mktemp -d "$BANYAN_CACHE/fetch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  fetch_with_apt "$scratch" >&2 || fetch_from_authors "$scratch" ||
    die "could not fetch Fashion-MNIST; put its four IDX files in a folder and pass --data DIR"
  mv -T "$scratch/data" "$data" || [[ -d $data ]]
  rm -rf "$scratch"
}
