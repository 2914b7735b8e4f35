#!/usr/bin/env bash
# Builds the wheels from the build directory $1 with the Python $2, installs them elsewhere, and uses them.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
build=$1
PATH=$(dirname "$2"):$PATH
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
cd "$directory"

AUDITWHEEL_ZIP_COMPRESSION_LEVEL=0 "$root/packaging/build_wheels.sh" "$build" dist
install_wheel() { python -m pip install --quiet --disable-pip-version-check --no-deps --no-index --target site "$1"; }
install_wheel dist/rayknit-*-cp310-abi3-manylinux*.whl
[[ ! -e site/lietorch && ! -e site/lietorch_backends && ! -e site/torch_scatter ]]
export PYTHONPATH=$directory/site

site/bin/rayknit demo -o project --max-image-size 200 --device cpu
python "$root/tests/package/use_wheel.py" project

install_wheel dist/rayknit_slam-*.whl
[[ -d site/lietorch && -d site/lietorch_backends && -d site/torch_scatter ]]
