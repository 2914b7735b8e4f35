"""What the commands do to files that exist already, and to a workspace that release 0.1 wrote."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import trimesh

# Written by release 0.1 (`reconstruct --to glb`) from three views of the built-in scene.
RELEASED_WORKSPACE = Path(__file__).parents[1] / "data/workspace_format_1"


def run_rayknit(*arguments, status=0, launcher=()):
    command = [*launcher, "rayknit", *map(str, arguments), "--device", "cpu", "--json", "--quiet"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout) if status == 0 else result.stderr


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_visible_files(directory):
    return {name: data for name, data in read_files(directory).items() if not name.startswith(".rayknit-work")}


def copy_without_times(source, target):
    return Path(shutil.copytree(source, target, copy_function=shutil.copyfile))


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.fixture
def project(tmp_path):
    for name in ("images", "sparse"):
        copy_without_times(RELEASED_WORKSPACE / name, tmp_path / "project" / name)
    return tmp_path / "project"


@pytest.fixture
def output(project, tmp_path):
    run_rayknit("reconstruct", project, "-o", tmp_path / "output", "--to", "obj,npy", "--keep-unfiltered")
    return tmp_path / "output"


@pytest.fixture
def released(tmp_path):
    return copy_without_times(RELEASED_WORKSPACE, tmp_path / "released")


@pytest.mark.parametrize(
    "name", ["mesh.ply", "fused.ply", "images/view03.jpg", "stereo/depth_maps/view02.jpg.geometric.bin", "mesh.obj"]
)
def test_edited_result_is_replaced_only_with_overwrite(project, output, name):
    original = (output / name).read_bytes()
    flip_last_byte(output / name)
    before = read_files(output)
    command = ("reconstruct", project, "-o", output, "--to", "obj", "--keep-unfiltered")
    message = run_rayknit(*command, status=1)
    assert name in message and "modified" in message and "--overwrite" in message
    assert read_files(output) == before
    run_rayknit(*command, "--overwrite")
    assert (output / name).read_bytes() == original


@pytest.mark.parametrize("name", ["mesh.ply", "fused.ply.vis", "mesh.glb", "report.json", "sparse/cameras.bin"])
def test_foreign_file_is_replaced_only_with_overwrite(project, tmp_path, name):
    output = tmp_path / "output"
    (output / name).parent.mkdir(parents=True)
    (output / name).write_text("user data")
    command = ("reconstruct", project, "-o", output, "--to", "glb")
    assert "not written by rayknit" in run_rayknit(*command, status=1)
    assert read_files(output) == {name: b"user data"}
    run_rayknit(*command, "--overwrite")
    assert b"user data" not in read_files(output).values()


def test_foreign_file_in_a_workspace_is_not_replaced(project, output):
    (output / "mesh.glb").write_text("user data")
    assert "mesh.glb" in run_rayknit("reconstruct", project, "-o", output, "--to", "glb", status=1)
    run_rayknit("reconstruct", project, "-o", output, "--seed", 1)
    assert (output / "mesh.glb").read_text() == "user data"


def test_special_file_is_not_replaced(project, tmp_path):
    (tmp_path / "output").mkdir()
    os.mkfifo(tmp_path / "output/mesh.ply")
    assert "special file" in run_rayknit("reconstruct", project, "-o", tmp_path / "output", status=1)
    assert stat.S_ISFIFO((tmp_path / "output/mesh.ply").stat().st_mode)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_input_that_links_into_the_output_is_not_replaced(output, tmp_path, link):
    copy_without_times(output / "sparse", tmp_path / "linked/sparse")
    (tmp_path / "linked/images").mkdir()
    for image in (output / "images").iterdir():
        link(image, tmp_path / "linked/images" / image.name)
    before = read_files(output)
    assert "an input" in run_rayknit("stereo", tmp_path / "linked", "-o", output, "--quality", "fast", status=1)
    assert read_files(output) == before


def test_stale_results_are_removed_and_the_users_files_stay(project, output):
    for name in ("notes.txt", "images/user.jpg", "npy/notes.txt"):
        (output / name).write_text("user data")
    run_rayknit("convert", output, "-o", output / "model.glb")
    flip_last_byte(output / "fused.ply")
    report = run_rayknit("stereo", project, "-o", output)
    files = read_files(output)
    assert list(files.values()).count(b"user data") == 3
    assert not [name for name in files if "photometric" in name or name.startswith(("mesh.", "npy/depth"))]
    assert "model.glb" in files and "fused.ply" in files and "fused.ply.vis" not in files
    assert any("fused.ply" in warning and "edited" in warning for warning in report["warnings"])


def test_new_mesh_removes_the_export_of_the_previous_one(output):
    run_rayknit("mesh", output, "-o", output, "--voxel-size", 0.2)
    assert not (output / "mesh.obj").exists()
    assert (output / "npy/rayknit-export.json").exists()


def test_a_released_workspace_and_an_edited_mesh_are_textured(released, project):
    assert run_rayknit("texture", released, "--source", project)["stages"]["texture"]["view_count"] == 3
    flip_last_byte(released / "textured.glb")
    assert "modified" in run_rayknit("texture", released, status=1)
    mesh = trimesh.load(released / "mesh.ply")
    mesh.submesh([range(100)], append=True).export(released / "mesh.ply")
    edited = (released / "mesh.ply").read_bytes()
    assert 0 < run_rayknit("texture", released, "--overwrite")["stages"]["texture"]["triangle_count"] <= 100
    assert (released / "mesh.ply").read_bytes() == edited
    assert {"stereo", "mesh", "texture"} <= json.loads((released / "report.json").read_text())["stages"].keys()


def test_failure_in_the_last_stage_keeps_all_previous_results(project, output, tmp_path):
    before = read_files(output)
    command = ("reconstruct", project, "--voxel-size", 0.1, "--to", "obj", "-o")
    run_rayknit(*command, tmp_path / "expected")
    sizes = sorted(map(len, read_files(tmp_path / "expected").values()))
    assert sizes[-1] == (tmp_path / "expected/mesh.obj").stat().st_size
    launcher = ("sh", "-c", f"trap '' XFSZ; exec prlimit --fsize={sizes[-1] - 1} \"$@\"", "sh")
    assert "mesh.obj: cannot write it" in run_rayknit(*command, output, status=1, launcher=launcher)
    assert read_visible_files(output) == before
    assert "resumed" in run_rayknit(*command, output)
    assert (output / "mesh.obj").read_bytes() == (tmp_path / "expected/mesh.obj").read_bytes()


def test_finished_run_only_adds_exports_also_in_a_copy(project, output, tmp_path):
    copy = copy_without_times(output, tmp_path / "copy")
    report = run_rayknit("reconstruct", project, "-o", copy, "--keep-unfiltered", "--to", "glb")
    assert report["resumed"] == "the results were already there"
    assert read_files(copy).keys() - read_files(output).keys() == {"mesh.glb"}
    assert "resumed" not in run_rayknit("reconstruct", project, "-o", copy, "--seed", 1)


def test_convert_and_reconstruct_replace_each_others_exports(project, output):
    run_rayknit("convert", output, "-o", output / "npy", "--to", "npy")
    run_rayknit("convert", output, "-o", output / "mesh.glb")
    before = read_files(output)
    run_rayknit("reconstruct", project, "-o", output, "--to", "npy,glb", "--seed", 1)
    after = read_files(output)
    assert all(after[name] != before[name] for name in after if name.startswith(("npy/depth", "mesh.glb")))


@pytest.mark.parametrize(
    "command, option", [("stereo", "--voxel-size=1"), ("reconstruct", "--fps=30"), ("reconstruct", "--window-size=8")]
)
def test_unused_or_invalid_option_is_rejected_before_anything_is_written(project, tmp_path, command, option):
    result = subprocess.run(["rayknit", command, project, "-o", tmp_path / "output", option], capture_output=True)
    assert result.returncode != 0 and option.split("=")[0].encode() in result.stderr
    assert not (tmp_path / "output").exists()


def test_released_workspace_opens_whole(released, tmp_path):
    before = read_files(released)
    previous_stages = json.loads(before["report.json"])["stages"]
    run_rayknit("convert", released, "-o", tmp_path / "splats", "--to", "gaussian-splatting")
    assert len(list((tmp_path / "splats/depths").iterdir())) == 3
    run_rayknit("convert", released, "-o", released / "model.obj")
    # The files hold depths and normals, which round differently from the planes that the release fused.
    point_count = run_rayknit("fuse", released)["stages"]["fuse"]["points"]
    assert point_count == pytest.approx(previous_stages["fuse"]["points"], rel=0.01)
    assert run_rayknit("mesh", released, "-o", released)["stages"]["mesh"]["triangles"] > 0
    after = read_files(released)
    assert json.loads(after["report.json"])["stages"]["stereo"] == previous_stages["stereo"]
    assert all(after[name] == before[name] for name in before if name.startswith(("images", "sparse", "stereo")))


def test_released_workspace_is_replaced_by_a_new_run(project, released, tmp_path):
    (released / "images/user.jpg").write_text("user data")
    for directory in (released, tmp_path / "expected"):
        run_rayknit("reconstruct", project, "-o", directory, "--seed", 1)
    actual, expected = read_files(released), read_files(tmp_path / "expected")
    assert actual.pop("images/user.jpg") == b"user data"
    assert actual.keys() == expected.keys()
    assert actual["mesh.ply"] == expected["mesh.ply"]


@pytest.mark.parametrize("name", ["mesh.ply", "sparse/cameras.txt"])
def test_edit_of_a_released_workspace_is_kept(project, released, name):
    path = released / name
    if name == "mesh.ply":
        path.write_bytes(path.read_bytes().replace(b"element vertex", b"comment edited\nelement vertex"))
    else:
        path.write_text("# edited an hour later\n" + path.read_text())
        os.utime(path, (path.stat().st_atime, path.stat().st_mtime + 3600))
    assert "modified" in run_rayknit("reconstruct", project, "-o", released, status=1)
    assert b"edited" in path.read_bytes()
