#!/usr/bin/env bash
# Packs the build directory $1 into portable wheels of rayknit and rayknit-slam, in the directory $2.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
build=$(realpath "$1")
output_directory=$2
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

build_wheel() { python -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation "$@"; }

# The Python files and the metadata; the compiled files are those of the build directory.
build_wheel "$root" --wheel-dir "$directory" --config-settings wheel.cmake=false --config-settings wheel.platlib=true
python -m wheel unpack "$directory"/*.whl --dest "$directory/unpacked"
package=$(echo "$directory"/unpacked/*/rayknit)
for component in command python portable; do
  cmake --install "$build" --component $component --prefix "$package" --strip >/dev/null
done
# libgeotiff must find this copy of PROJ.
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN' "$package"/lib/libgeotiff.so.*
mkdir "$directory/packed"
python -m wheel pack "$package/.." --dest-dir "$directory/packed"

# MPI must be the machine's own. The substitute for libjbig precedes the system's.
LD_LIBRARY_PATH=$build/substitutes python -m auditwheel repair "$directory"/packed/*.whl --exclude 'libmpi.so*' \
  --wheel-dir "$output_directory"

# setuptools writes into its source directory.
cp -r "$root/python/slam" "$directory/slam"
build_wheel "$directory/slam" --wheel-dir "$output_directory"
