#!/bin/bash
# Builds the CPU image and runs the demo in it. Then builds the TPU image and, on the CPU,
# repeats the demo's training in it, fed by a tf.data service that runs in the CPU image.
#
# It needs root, buildah and debootstrap, and no daemon and no image registry: the Debian base is made
# here. So Beam's boot program, which only a registry has, is left out of this build.
# IMAGE_TEST_DIR names a folder that keeps the layers for the next time.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in buildah debootstrap nsenter ip; do
  command -v "$tool" >/dev/null || { echo "$tool is missing: apt-get install buildah debootstrap iproute2" >&2; exit 2; }
done
[ "$(id -u)" = 0 ] || { echo "debootstrap needs root: run this with sudo." >&2; exit 2; }

work=${IMAGE_TEST_DIR:-$(mktemp -d)}
mkdir -p "$work"
buildah=(buildah --root "$work/layers" --runroot "$work/run")
network=everlens-image-test-$$
export BUILDAH_ISOLATION=chroot

clean_up() {
  # Tells the service to stop, if it still runs.
  touch "$work/data/trained" 2>/dev/null || true
  wait
  ip netns delete "$network" 2>/dev/null || true
  "${buildah[@]}" rm --all >/dev/null || true
  if [ -z "${IMAGE_TEST_DIR:-}" ]; then
    "${buildah[@]}" rmi --all --force >/dev/null || true
    umount "$work/layers/overlay" 2>/dev/null || true
    rm -rf "$work"
  fi
}
trap clean_up EXIT

base=localhost/debian-13
if ! "${buildah[@]}" inspect --type image $base >/dev/null 2>&1; then
  [ -x "$work/base/usr/bin/apt-get" ] || debootstrap --variant=minbase trixie "$work/base"
  mkdir -p "$work/base/opt/apache/beam"
  container=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$container" "$work/base" / >/dev/null
  "${buildah[@]}" config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  "${buildah[@]}" commit --quiet --rm "$container" $base
fi

build() {
  local certificates=()
  if [ -n "${PIP_CERT:-}" ]; then
    certificates=(--volume "$PIP_CERT:/run/certificates.crt:ro" --build-arg PIP_CERT=/run/certificates.crt)
  fi
  "${buildah[@]}" bud --layers --pull-never --target "$1" --tag "localhost/everlens:$1" \
    --build-arg BASE=$base --build-arg BEAM_SDK=$base "${certificates[@]}" .
}

# Runs a command in an image, with /data shared, in the network that has only its own loopback.
inside() {
  local container
  container=$("${buildah[@]}" from --pull-never "localhost/everlens:$1")
  shift
  nsenter --net="/run/netns/$network" "${buildah[@]}" run \
    --volume "$work/data:/data" --volume "$PWD/docker:/checks:ro" --workingdir /data \
    --env NO_GCE_CHECK=true --env TPU_SKIP_MDS_QUERY=1 "$container" -- "$@"
}

build cpu
build tpu
ip netns add "$network"
ip -netns "$network" link set lo up
rm -rf "$work/data"
install -d -o 10001 -g 10001 "$work/data"

inside cpu entrypoint python /checks/check_image.py demo
inside cpu entrypoint python /checks/check_image.py serve &
service=$!
inside tpu python3 /checks/check_image.py train
wait $service
echo "3 passed, 0 failed"
