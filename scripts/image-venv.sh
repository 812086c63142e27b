#!/bin/sh
# `image-venv.sh tpu|gpu PYTHON` installs into an empty .venv-tpu or .venv-gpu what the Dockerfile does into
# that image, but for Everlens itself and the devices' libraries. `image-venv.sh cuda` adds the GPU's.
set -eu
cd "$(dirname "$0")/.."
export UV_SYSTEM_CERTS=1 UV_HTTP_TIMEOUT=300

install_in() {
  # The images are Debian 13. TFX's wheels for it do not load on an older system, where no job imports them.
  .venv/bin/uv pip install --quiet --python-platform x86_64-manylinux_2_39 --python "$@"
}

case $1 in
  tpu)
    .venv/bin/uv venv --quiet --clear --python "$2" .venv-tpu
    grep -v '^libtpu==' docker/tpu.txt | install_in .venv-tpu --no-deps --requirement -
    ;;
  gpu)
    .venv/bin/uv venv --quiet --clear --python "$2" .venv-gpu
    "$2" docker/requirements.py pyproject.toml | install_in .venv-gpu --requirement - --constraint locks/python3.13.txt
    ;;
  cuda)
    install_in .venv-gpu "tensorflow[and-cuda]" --constraint locks/python3.13.txt --constraint docker/gpu.txt
    ;;
esac
