"""Runs a PyTorch script that names a CUDA device on the CPU: python -m rayknit.run_on_cpu SCRIPT [ARGUMENT ...]"""

import argparse
import importlib.util
import os
import runpy
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m rayknit.run_on_cpu",
        description="Runs an unmodified PyTorch script with CUDA mapped to the CPU, and float16 to float32.",
    )
    parser.add_argument("script", type=Path, help="the Python file to run")
    parser.add_argument("arguments", nargs="*", help="the script's arguments")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.is_file():
        parser.error(f"script is '{script}', which is not a file")
    if importlib.util.find_spec("torch") is None:
        parser.error("PyTorch is not installed: run 'pip install torch'")

    # As for `python SCRIPT`, the script's directory replaces the working directory on the module search path.
    sys.argv = sys.argv[1:]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    from rayknit._cpu_mapping import install_cpu_mapping

    install_cpu_mapping()
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
