"""Tests of the command in the environments that Slurm creates."""

import os
import pty
import subprocess

import pytest

SRUN_STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
SRUN_PTY_STEP = SRUN_STEP | {"SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": str(os.getpid())}


@pytest.fixture
def terminal():
    controller, device = pty.openpty()
    yield device
    os.close(device)
    os.close(controller)


def run_shell(command, environment, stdin=subprocess.DEVNULL):
    """Runs `command` in a new process group, as an interactive shell does."""
    environment = os.environ | environment
    return subprocess.run(
        command, shell=True, env=environment, stdin=stdin, capture_output=True, text=True, start_new_session=True
    )


@pytest.mark.parametrize(
    "arguments, expected", [("--help", "reconstruct"), ("adjust --help", "--loss"), ("--version", "rayknit ")]
)
def test_help_and_version_need_no_other_ranks(arguments, expected):
    result = run_shell(f"rayknit {arguments}", SRUN_STEP)
    assert result.returncode == 0 and expected in result.stdout


def test_a_command_in_an_interactive_srun_shell_is_a_single_process(terminal):
    result = run_shell("rayknit adjust absent.bal -o out.bal --device cpu", SRUN_PTY_STEP, terminal)
    assert "absent.bal" in result.stderr and "rank" not in result.stderr


def test_the_tasks_of_an_srun_in_that_shell_are_ranks():
    assert "several ranks" in run_shell("rayknit adjust absent.bal -o out.bal", SRUN_PTY_STEP).stderr


def test_a_script_that_is_the_task_of_srun_pty_is_a_rank(terminal):
    script = "SLURM_TASK_PID=$$ rayknit adjust absent.bal -o out.bal; true"
    assert "several ranks" in run_shell(script, SRUN_PTY_STEP, terminal).stderr
