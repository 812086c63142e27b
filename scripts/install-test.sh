#!/bin/sh
# Installs Everlens as a user would, with plain pip in a new virtualenv, and runs the demo from an
# empty folder. Arguments choose the ways: wheel, git (the last commit), or by default both.
set -eu
repository=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
unset PYTHONPATH

check() {
  "$python" -c "import json, sys; answer = json.load(sys.stdin); print(answer); sys.exit(not ($1))"
}

[ $# -gt 0 ] || set -- wheel git
for way in "$@"; do
  echo "== $way"
  "$python" -m venv "$work/venv"
  bin=$work/venv/bin
  case $way in
  wheel)
    "$bin/pip" wheel --quiet --no-deps --wheel-dir "$work/dist" "$repository"
    "$bin/pip" install --quiet "$work"/dist/everlens-*.whl
    ;;
  git) "$bin/pip" install --quiet "git+file://$repository@$(git -C "$repository" rev-parse HEAD)" ;;
  *) echo "Choose wheel or git, not $way." >&2 && exit 2 ;;
  esac
  mkdir "$work/empty"
  cd "$work/empty"
  "$bin/everlens" demo --json | check 'answer["outcome"] == "promoted" and answer["accuracy"] >= 0.96'
  "$bin/everlens" predict everlens-demo/digits/7/3500.png --json | check 'answer[0]["label"] == "7"'
  "$bin/python" -c 'import everlens; assert everlens.load("everlens-demo").version == 1'
  "$bin/everlens" doctor
  cd "$work"
  rm -rf "$work/venv" "$work/empty"
done
echo "Passed: $*"
