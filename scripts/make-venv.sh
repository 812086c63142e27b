#!/bin/sh
# Creates .venv, or brings it up to date, from the lock file for its Python. Needs only python3.
set -eu
cd "$(dirname "$0")/.."

fail() {
  echo "$1" >&2
  exit 1
}

python=${PYTHON:-python3}
if [ -x .venv/bin/python ]; then python=.venv/bin/python; fi
version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
lock=locks/python$version.txt
[ -f "$lock" ] || fail "Everlens needs Python 3.10 to 3.13, not $version: name one, as in make PYTHON=python3.11."
"$python" -c 'import sys; from pipeline.install import platform_problem; sys.exit(platform_problem())'

echo "Setting up .venv from $lock. The first time takes a few minutes." >&2
if [ ! -x .venv/bin/python ] && ! "$python" -m venv .venv; then
  rm -rf .venv
  fail "Python cannot make a virtualenv. On Debian and Ubuntu, install python3-venv."
fi
python=.venv/bin/python
"$python" -m pip --version >/dev/null 2>&1 || "$python" -m ensurepip >/dev/null
[ -x .venv/bin/uv ] || "$python" -m pip install --quiet uv

# Without bytecode, every import of TFX takes three times as long.
# uv is the quicker; pip also reads pip.conf, which may name the only index in reach.
UV_SYSTEM_CERTS=1 .venv/bin/uv pip install --quiet --python "$python" --compile-bytecode --no-deps -r "$lock" -e . ||
  "$python" -m pip install --quiet --no-deps -r "$lock" -e .
"$python" -m compileall -q pipeline components
.venv/bin/everlens setup >&2
