#!/bin/sh
# Runs the tests of storage and of the cluster engines with each cloud client at its floor in pyproject.toml.
set -eu
cd "$(dirname "$0")/.."

floors=$(sed -n -E 's/.*"(fsspec|gcsfs|s3fs|aiobotocore|kfp|google-cloud-aiplatform|dask\[distributed\])>=([0-9.]+).*/\1==\2/p' pyproject.toml)
version=$(.venv/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
install() {
  UV_SYSTEM_CERTS=1 .venv/bin/uv pip install --quiet --python .venv-floors/bin/python --compile-bytecode "$@"
}

.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv-floors
install --no-deps -r "locks/python$version.txt" -e . pip
.venv-floors/bin/everlens setup
echo "$floors" | tee /dev/stderr | install -r -
.venv-floors/bin/python -m pytest -n 2 tests/components/io tests/components/test_tasks.py \
  tests/components/train/test_vertex.py tests/pipeline/engines/cluster
