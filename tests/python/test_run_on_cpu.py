import importlib.util
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

# Uses CUDA in each of the ways that the trackers do: on import, in a thread and in a spawned process too.
SCRIPT = """
import multiprocessing, sys, unittest.mock
from concurrent.futures import ThreadPoolExecutor

import torch
import sibling
from lietorch import SE3

IDENTITY = SE3.Identity(1, device="cuda")


def fill(tensor):
    tensor += torch.ones(1, device="cuda:0")


if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    network = torch.nn.Linear(2, 2).half().cuda().to("cuda:0").to(torch.device("cuda", 0)).to(0)
    with unittest.mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(network.state_dict(), "weights.pth")
    network.load_state_dict(torch.load("weights.pth"))
    network.load_state_dict(torch.load("weights.pth", map_location="cuda"))
    torch.save(torch.from_numpy(torch.ones(3).numpy().astype("float16")), "half.pth")
    assert torch.load("half.pth").tolist() == [1, 1, 1]

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    torch.cuda.set_device("cuda:0")
    with torch.cuda.device(0), torch.autocast(device_type="cuda"):
        features = network(torch.zeros(2, device="cuda", dtype=torch.half) + torch.ones(2).pin_memory().cuda())
    end.record()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    assert features.dtype == torch.float32 and start.elapsed_time(end) > 0
    assert not (torch.full((1 << 18,), 1e-30) * 1e-10).view(torch.int32).any(), "subnormal numbers are not flushed"
    # torch._dynamo, whose import takes seconds, rejects one object under several names.
    assert len({torch.cuda.set_device, torch.cuda.synchronize, torch.set_num_threads}) == 3

    counter = torch.zeros(1, device="cuda").share_memory_()
    ThreadPoolExecutor().submit(fill, counter).result()
    process = multiprocessing.Process(target=fill, args=(counter,))
    process.start()
    process.join()
    print(sys.argv[1:], counter.item(), (IDENTITY * IDENTITY).device)
    sys.exit(7)
"""


def run_on_cpu(directory, *arguments):
    command = [sys.executable, "-m", "rayknit.run_on_cpu", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)


def test_a_cuda_script_runs_with_its_arguments_and_exit_status(tmp_path):
    (tmp_path / "tracker").mkdir()
    (tmp_path / "tracker/demo.py").write_text(SCRIPT)
    (tmp_path / "tracker/sibling.py").touch()
    result = run_on_cpu(tmp_path, "tracker/demo.py", "--help", "x")
    assert (result.stdout, result.returncode) == ("['--help', 'x'] 2.0 cpu\n", 7), result.stderr
    assert "CUDA" not in result.stderr


def test_a_missing_script_is_named(tmp_path):
    result = run_on_cpu(tmp_path, "demo.py")
    assert result.returncode == 2 and "script is 'demo.py', which is not a file" in result.stderr
