import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes in /proc")

# Each of these loses the exception of the first signal, as JAX's imports can.
SWALLOWING = {
    "callback": "gc.callbacks.append(lambda *_: interrupt()); gc.collect(); gc.callbacks.pop()",
    "except": "with contextlib.suppress(BaseException): interrupt()",
    "import": "with contextlib.suppress(ImportError): convert()",
}
COMMAND = """
import contextlib, gc, signal, time
from krrjax.support.shell import run

def interrupt():
    signal.raise_signal({number})

def convert():
    try:
        interrupt()
    except BaseException as error:
        raise ImportError from error

def app(**options):
    try:
        {swallowing}
        for _ in range(1000):
            time.sleep(0.01)
        print("finished")
    finally:
        time.sleep(0.2)
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
run(app)
"""
WORKERS = """
import os, time
from krrjax.support.workers import in_parallel

def job(number):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(30)

list(in_parallel(job, range(2)))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("way", SWALLOWING)
def test_a_swallowed_signal_still_ends_the_command(way, number):
    code = COMMAND.format(swallowing=SWALLOWING[way], number=int(number))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, "cleaned up\n", "")


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one core starts no workers")
def test_workers_end_with_a_parent_that_is_killed():
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    with subprocess.Popen(
        [sys.executable, "-c", WORKERS],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    ) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        assert all(map(is_running, workers))
        parent.kill()
    deadline = time.monotonic() + 10
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_running, workers))
