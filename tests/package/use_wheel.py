"""Uses the installed wheel on the workspace in argv[1], and checks that it loads its own libraries."""

import ctypes
import re
import sys
from pathlib import Path

import pytest

import rayknit

package = Path(rayknit.__file__).parent
assert rayknit.texture(sys.argv[1], max_triangles=500, device="cpu")["stages"]["texture"]
# The exception leaves the embedded C++ runtime for the system's.
with pytest.raises(rayknit.InputError, match="absent"):
    rayknit.reconstruct("absent", "output")

ctypes.CDLL(str(next(package.glob("lib/libgeotiff.so.*"))))
proj = ctypes.CDLL(str(next(package.glob("lib/libproj.so.*"))))
proj.proj_context_get_database_path.restype = ctypes.c_char_p
assert Path(proj.proj_context_get_database_path(None).decode()).samefile(package / "share/proj/proj.db")

loaded = set(
    re.findall(r"/\S*/lib(?:tbb|tiff|jpeg|jbig|archive|proj|sqlite3)\b\S*", Path("/proc/self/maps").read_text())
)
assert len(loaded) == 7 and all(path.startswith(str(package)) for path in loaded), loaded
assert b"no JBIG decoder" in Path(next(path for path in loaded if "jbig" in path)).read_bytes()
assert any(package.glob("share/doc/rayknit/third-party/libtbb*/copyright"))
