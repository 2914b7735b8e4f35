#!/usr/bin/env bash
# Packs the build directory $1. Each package, and the docs' project that links to one, must reconstruct elsewhere.
set -euo pipefail
page=$(realpath "$(dirname "$0")/../../docs/cpp.md")
build=$1
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
cd "$directory"

cpack --config "$build/CPackConfig.cmake" -B packages -D CPACK_COMPRESSION_LEVEL=1
mkdir "moved archive"
tar -xf packages/*.tar.gz -C "moved archive" --strip-components 1
dpkg-deb -x packages/*.deb root
dpkg-deb -f packages/*.deb Depends | grep libtbb

"moved archive/bin/rayknit" demo -o project --true-cameras --max-image-size 200 --device cpu
ldd "moved archive/bin/rayknit" | grep "libtbb.*$directory"
# Debian 12's C++ runtime has the symbol versions up to 3.4.30.
[[ $(objdump -p root/usr/bin/rayknit) != *GLIBCXX_3.4.3[1-9]* ]]
root/usr/bin/rayknit reconstruct project -o by-deb
print_example() { awk -v language="$1" '/^```/ { inside = substr($0, 4) == language; next } inside' "$page"; }
print_example cmake >CMakeLists.txt
print_example cpp >main.cpp
# An installed header includes only installed ones.
find root/usr/include -name '*.h' -printf '#include "%P"\n' >>main.cpp
cmake -B outside -DCMAKE_PREFIX_PATH="$directory/root/usr"
cmake --build outside
outside/example
cmp by-deb/mesh.ply dense/mesh.ply
