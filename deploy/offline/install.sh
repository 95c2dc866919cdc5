#!/bin/sh
# Install or upgrade FedCT from the bundle that this file is in. It uses no network.
set -eu
target=${1:?Usage: install.sh FOLDER}
bundle=$(dirname "$0")

(cd "$bundle" && sha256sum --check --quiet SHA256SUMS)
"${PYTHON:-python3.14}" -m venv "$target"
"$target/bin/pip" install --quiet --isolated --no-index --no-deps --force-reinstall "$bundle"/wheels/*.whl
"$target/bin/fedct" --version
