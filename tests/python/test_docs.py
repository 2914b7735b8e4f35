"""Tests the docs' commands, examples, flags, links and module order. tests/package/check.sh builds the C++ one."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rayknit
from flights import write_flight
from frames import render_corner_depth, render_video_frame

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FILES = [*ROOT.glob("src/**/*.cpp"), *ROOT.glob("src/**/*.h")]
FLAG_PATTERN = r"--([a-z][\w-]*)"
PAGES_OF_OTHER_PROGRAMS = ("colmap.md", "developing.md", "installing.md", "performance.md", "slam.md")
MPIRUN_FLAGS = {"bind-to", "map-by"}
SLURM_FLAGS = {"nodes", "ntasks-per-node", "cpus-per-task", "gpus-per-node", "mpi", "kill-on-bad-exit"}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def find_commands(page):
    return re.findall(r"^(?:build/bin/)?(rayknit .*?)(?: +#.*)?$", "".join(find_code_blocks(page, "sh")), re.MULTILINE)


def has_unique_commands(page):
    """False if `page` has no commands, or if they only repeat the start of a later page, which runs them."""
    commands = find_commands(page)
    later_pages = PAGES[PAGES.index(page) + 1 :]
    return bool(commands) and all(find_commands(other)[: len(commands)] != commands for other in later_pages)


def parametrize_pages(find_content):
    return pytest.mark.parametrize("page", [page for page in PAGES if find_content(page)], ids=lambda page: page.name)


@pytest.fixture(scope="module")
def inputs(small_workspace, tmp_path_factory):
    """The inputs that the docs' examples name. `project` holds the undistorted images and model of a workspace."""
    directory = tmp_path_factory.mktemp("inputs")
    for part in ("images", "sparse"):
        shutil.copytree(small_workspace / part, directory / "project" / part)
    (directory / "photos").mkdir()
    for photo in (small_workspace / "input" / "images").iterdir():
        Image.open(photo).resize((240, 180)).save(directory / "photos" / photo.name, quality=95)
    write_flight(small_workspace / "input", directory)
    for name in ("problem.txt.bz2", "model.nvm"):
        rayknit.adjust(directory / "project", directory / name, distortion="none", max_iterations=0, device="cpu")
    for part in ("frames", "recording/depth"):
        (directory / part).mkdir(parents=True)
    for frame_index in range(50):
        Image.fromarray(render_video_frame(frame_index)).save(directory / f"frames/{frame_index}.png")
    (directory / "camera.txt").write_text("200 200 119.5 79.5")
    for frame_index in range(4):
        depth = 1000 * render_corner_depth([0.01 * frame_index, 0, 0])
        Image.fromarray(depth.astype(np.uint16)).save(directory / f"recording/depth/{frame_index}.png")
    (directory / "recording/calibration.txt").write_text("150 150 79.5 59.5")
    (directory / "recording/groundtruth.txt").write_text("0 0 0 0 0 0 0 1\n0.1 0.03 0 0 0 0 0 1")
    return directory


@parametrize_pages(has_unique_commands)
def test_commands_run(page, inputs, small_workspace, tmp_path):
    if not (shutil.which("rayknit") and shutil.which("ffmpeg")):
        pytest.skip("needs rayknit and ffmpeg on the PATH")
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    lines = find_commands(page)
    if any("clip.mp4" in line for line in lines):
        lines.insert(0, "ffmpeg -loglevel error -i frames/%d.png -q:v 2 -c:v mpeg4 clip.mp4")
    if re.match(r"rayknit \w+ dense", next((line for line in lines if " dense" in line), "")):
        shutil.copytree(small_workspace, tmp_path / "dense")
    for line in lines:
        subprocess.run(line, shell=True, cwd=tmp_path, check=True)


@parametrize_pages(lambda page: find_code_blocks(page, "python"))
def test_examples_run(page, inputs, tmp_path, monkeypatch):
    for name in ("project", "photos"):
        shutil.copytree(inputs / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in find_code_blocks(page, "python"):
        exec(example, names)


def test_links_resolve():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.is_file(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], page.name


def test_sources_name_existing_pages():
    sources = [ROOT / "CMakeLists.txt", *ROOT.glob("cmake/*.cmake"), *SOURCE_FILES]
    names = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert names and names <= {f"docs/{page.name}" for page in PAGES}


def test_quoted_messages_exist():
    # Adjacent string literals are joined, as the compiler does.
    source_text = re.sub(r'"\s+"', "", "".join(file.read_text() for file in SOURCE_FILES))
    messages = re.findall(r'"(.*?)"', (ROOT / "docs/taking-photos.md").read_text())
    assert messages and not [message for message in messages if message not in source_text]


def test_flags_exist():
    if not shutil.which("rayknit"):
        pytest.skip("needs rayknit on the PATH")
    commands = ("reconstruct", "demo", "texture", "adjust", "convert")
    help_text = "".join(subprocess.check_output(["rayknit", command, "--help"], text=True) for command in commands)
    known_flags = set(re.findall(FLAG_PATTERN, help_text)) | MPIRUN_FLAGS | SLURM_FLAGS
    for page in PAGES:
        if page.name not in PAGES_OF_OTHER_PROGRAMS:
            assert set(re.findall(FLAG_PATTERN, page.read_text())) <= known_flags, page.name


def test_modules_include_only_preceding_modules():
    layout = (ROOT / "docs/architecture.md").read_text().split("## Layout")[1].split("##")[0]
    order = re.findall(r"^\| `(\w+)`", layout, re.MULTILINE)
    library = ROOT / "src/rayknit"
    assert sorted(order) == sorted(directory.name for directory in library.iterdir())
    for index, name in enumerate(order):
        for file in (library / name).rglob("*.*"):
            included_modules = re.findall(r'#include "(?:rayknit/)?([^/"]+)/', file.read_text())
            assert set(included_modules) <= set(order[: index + 1]), file
