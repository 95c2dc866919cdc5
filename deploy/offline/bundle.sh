#!/bin/sh
# Gather FedCT and all that it needs into a folder, for a machine without a network.
# Run it on one with the same system, processor type and Python.
set -eu
out=${1:?Usage: bundle.sh NEW_FOLDER}
source=$(cd "$(dirname "$0")/../.." && pwd)

mkdir -- "$out"
"${PYTHON:-python3.14}" -m pip wheel --quiet --constraint "$source/constraints.txt" --wheel-dir "$out/wheels" \
  "${source}[${EXTRAS:-postgres,privacy}]"
cp -- "$source/deploy/offline/install.sh" "$source"/deploy/systemd/*.service "$out"
cd -- "$out"
sha256sum install.sh ./*.service wheels/* > SHA256SUMS
echo "Carry $out over, and there run: sh install.sh /opt/fedct"
