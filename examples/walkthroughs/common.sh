# What the walk-throughs share. Each works in the folder that it is given, or else in a temporary one.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# This checkout's programs and Python come before any that are installed.
PATH=$here/../../build:$here/../../.venv/bin:$PATH

lacks() {
  printf 'error: %s\n  fix: %s\n' "$@" >&2
  exit 1
}
command -v pumice >/dev/null || lacks "there is no pumice, in build/ or on the PATH" "run scripts/setup"
python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("onnx"))' ||
  lacks "Python has no onnx, which makes the model" "run scripts/test, or pip install onnx"

if (($#)); then
  mkdir -p -- "$1" && cd -- "$1"
else
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
fi

make_models() { python3 "$here/models.py" "$1"; }

say() { printf '\n%s\n' "$(fold -s -w 108 <<<"$*" | sed 's/^/# /; s/ *$//')"; }

show() {
  printf '\n$ %s\n' "$*"
  "$@" 2>&1
}

show_refusal() {
  if show "$@"; then lacks "that should have been refused" "report this as a fault in Pumice"; fi
}
