"""The iterative solve and prediction on several devices and processes, all on this machine."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge as Reference

HEARTBEAT_SECONDS = 10

SCRIPT = f"""
import os, signal, sys
import jax
import numpy as np

folder, port, rank, fate = sys.argv[1:]
if port:
    address = "127.0.0.1:" + port
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address,
        cluster_detection_method="deactivate", heartbeat_timeout_seconds={HEARTBEAT_SECONDS},
    )
import krrjax
from krrjax.engine import system

used, real = [], system.tile_products

def watched(tile, *others):
    used.extend(device.id for device in tile.devices())
    if fate == "killed" and len(used) == 12:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(tile, *others)

system.tile_products = watched
data = np.load(folder + "/data.npz")
model = krrjax.KernelRidge(sigma=3.0, lam=1e-3, solver="cg", center=False, tol=1e-10)
model.fit(data["X"], data["y"])
np.savez(
    folder + "/" + rank, predicted=model.predict(data["X"] + 0.1), used=used, steps=model.n_iter_,
    low=model.predict_interval(data["X"] + 0.1)[0],
)
if port:
    try:
        model.predict(data["X"] + int(rank))
    except ValueError as error:
        print(error, file=sys.stderr)
"""


@pytest.fixture
def problem(tmp_path):
    X = np.random.default_rng(0).normal(size=(250, 8))
    y = np.sin(X[:, 0])
    np.savez(tmp_path / "data.npz", X=X, y=y)
    return X, y


def start(folder, port="", rank=0, fate="lives", devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", SCRIPT, str(folder), str(port), str(rank), fate]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(processes, seconds=120):
    try:
        return [process.communicate(timeout=seconds)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_matches_one_device(result, X, y):
    import krrjax

    expected = Reference(kernel="rbf", gamma=1 / 18, alpha=1e-3).fit(X, y).predict(X + 0.1)
    np.testing.assert_allclose(result["predicted"], expected, atol=1e-7)
    alone = krrjax.KernelRidge(sigma=3.0, lam=1e-3, solver="cg", center=False, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(result["low"], alone.predict_interval(X + 0.1)[0], atol=1e-6)
    assert abs(result["steps"] - alone.n_iter_) <= 3


def test_four_devices_share_the_work(tmp_path, problem):
    process = start(tmp_path, devices=4)
    errors = finish([process])
    assert process.returncode == 0, errors
    result = np.load(tmp_path / "0.npz")
    assert_matches_one_device(result, *problem)
    assert set(result["used"]) == {0, 1, 2, 3}


def test_two_processes_share_the_work(tmp_path, problem):
    port = free_port()
    processes = [start(tmp_path, port, rank) for rank in (0, 1)]
    errors = finish(processes)
    assert [process.returncode for process in processes] == [0, 0], errors
    assert all("given different queries" in error for error in errors)
    results = [np.load(tmp_path / f"{rank}.npz") for rank in (0, 1)]
    for result in results:
        assert_matches_one_device(result, *problem)
        # Half of the ten tiles, in each step and in the check of the residual.
        assert len(result["used"]) == 5 * (result["steps"] + 1)


def test_a_killed_process_ends_the_other_with_an_error(tmp_path, problem):
    port = free_port()
    survivor, victim = start(tmp_path, port, 0), start(tmp_path, port, 1, "killed")
    try:
        finish([victim])
        assert victim.returncode == -9
        (error,) = finish([survivor], seconds=HEARTBEAT_SECONDS + 30)
    finally:
        survivor.kill()
    assert survivor.returncode != 0 and "rror" in error
    assert not (tmp_path / "0.npz").exists()
