"""Real processes, in a network namespace that has only its loopback."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import upr
from tests import toys
from upr.runs import folder as run_folder

pytestmark = pytest.mark.cpu
HOLDER = """
import fcntl, socket, struct, sys
socket.sethostname("localhost")
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up.
print("ready", flush=True)
sys.stdin.read()
"""
# Plain SGD: over hundreds of steps, Muon would amplify the rounding of a sum that is taken in another order.
CHANGES = {
    "model__name": "convnet9",
    "model__width": 1 / 128,
    "data__size": 32,
    "data__resident_gib": 0,
    "train__learning_rate": 1e-5,
    "train__steps": 200,
    "train__log_every": 5,
}


@pytest.fixture(scope="module")
def inside(pytestconfig):
    """The start of a command that runs in the namespace."""
    give_up = pytest.fail if pytestconfig.getoption("require_hosts") else pytest.skip
    if not shutil.which("unshare"):
        give_up("needs Linux's unshare")
    command = ["unshare", "-rnu", sys.executable, "-c", HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            give_up("cannot make a network namespace")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--uts", "--preserve-credentials"]


@contextlib.contextmanager
def two_hosts(inside, arguments, port):
    job = [f"--coordinator=127.0.0.1:{port}", "--processes=2"]
    hosts = [toys.start([*arguments, *job, f"--process={index}"], devices=1, prefix=inside) for index in range(2)]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.kill()
            host.wait()


def test_two_hosts_stop_together_survive_a_kill_and_match_one(toy, inside, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    expected, arguments = upr.train(toys.config(toy, **CHANGES), one), toys.flags(toy, two, **CHANGES)

    def saved():
        return max(run_folder.saved_steps(two), default=0)

    with two_hosts(inside, arguments, 29501) as hosts:
        toys.wait_for(saved, hosts[0])
        hosts[1].send_signal(signal.SIGTERM)
        errors = [host.communicate(timeout=60)[1] for host in hosts]
        assert [host.returncode for host in hosts] == [143, 143], errors
        assert all(f"Stopped and saved at step {saved()};" in text for text in errors)
        assert "Training" in errors[0] and "Training" not in errors[1]

    with two_hosts(inside, arguments, 29502) as hosts:
        before = saved()
        toys.wait_for(lambda: saved() > before, hosts[0])
        hosts[1].kill()

    last, alone = saved(), shutil.copytree(two, tmp_path / "alone")
    launcher = [*inside, Path(__file__).parents[1] / "launch/local.sh", "2", *arguments]
    environment = os.environ | {"PYTHON": sys.executable, "JAX_NUM_CPU_DEVICES": "1"}
    subprocess.run(launcher, env=environment, check=True, timeout=180)
    upr.train(toys.config(toy, **CHANGES), alone)
    for folder in (two, alone):
        found = toys.results(folder)
        assert found["resumed_from"] == last < 200
        assert all(found[name] == expected[name] for name in ("universum_seen", "train_error", "test_error"))
        np.testing.assert_allclose(toys.weights(folder), toys.weights(one), atol=2e-5)


LATE = """
import os, signal, sys, time, jax
from pathlib import Path
from upr import distributed
from upr.runs import checkpoints
host = int(sys.argv[1])
distributed.join("127.0.0.1:29503", 2, host)
if host:
    time.sleep(33)
    read = checkpoints._read_if_intact
    checkpoints._read_if_intact = lambda path, names: None if path.name == "40" else read(path, names)
print(checkpoints.newest(Path(sys.argv[2]), ["variables"])[0], flush=True)
distributed.barrier()
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(5)
"""


def test_hosts_wait_for_a_late_one_agree_on_a_step_and_end_on_sigterm(trained, inside):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    commands = ([*inside, sys.executable, "-c", LATE, str(host), trained] for host in range(2))
    hosts = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for command in commands]
    assert [host.communicate(timeout=120)[0].split()[-1:] for host in hosts] == [["20"], ["20"]]
    assert hosts[0].returncode == -signal.SIGTERM
