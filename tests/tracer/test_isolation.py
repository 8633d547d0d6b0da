"""The user's run happens once and is undisturbed, on both backends."""

import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import auditor

BACKENDS = ["fork", "spawn"]
EFFECTS_SCRIPT = """
import logging, os, pathlib, socket, sqlite3, subprocess, sys

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
logging.basicConfig(filename="run.log", level=logging.INFO)
stream = open("stream.txt", "a")
database = sqlite3.connect("steps.db")
database.execute("create table if not exists steps (x)")
x = 0.0
for step in range(3):
    y = x + rng.normal()
    if np.log(rng.random()) < (x * x - y * y) / 2:
        x = y
    print(x)
    stream.write("step\\n")
    logging.info("step")
    pd.DataFrame({"x": [x]}).to_parquet(f"{os.getpid()}-{step}.parquet")
    pd.DataFrame({"x": [x]}).pipe(pd.DataFrame.to_parquet, f"{os.getpid()}-{step}-piped.parquet")
    pathlib.Path(f"{os.getpid()}-{step}.txt").write_text("step")
    database.execute("insert into steps values (?)", (x,))
    database.commit()
    subprocess.run([sys.executable, "-S", "-c", "open('process.txt', 'a').write('step\\\\n')"])
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        connection.sendall(b"step")
print(rng.random(), __name__, sys.argv[1:])
"""


def count_connections(server):
    server.setblocking(False)
    for count in range(100):
        try:
            server.accept()[0].close()
        except BlockingIOError:
            return count
    return 100


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_effect_happens_once(run_python, write_file, backend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = write_file(EFFECTS_SCRIPT), str(server.getsockname()[1])
        traced = run_python("-m", "auditor", "trace", "--backend", backend, *command)

        assert traced.returncode == 0, traced.stderr
        assert count_connections(server) == 3
        assert [
            Path(name).read_text().count("step") for name in ("stream.txt", "run.log", "process.txt")
        ] == [3] * 3
        assert (len(list(Path().glob("*.parquet"))), len(list(Path().glob("*-*.txt")))) == (6, 3)
        with closing(sqlite3.connect("steps.db")) as database:
            assert database.execute("select count(*) from steps").fetchone() == (3,)
        assert traced.stdout == run_python(*command).stdout


def sample_chain(rng, chain, *, power):
    x = 1.0
    for _ in range(50):
        y = x * np.exp(rng.normal(0, 0.5))
        if np.log(rng.random()) < (x - y) * 1.5 + power * np.log(y / x):
            x = y
        chain.append(x)
    return x


@pytest.mark.parametrize("backend", BACKENDS)
def test_function_is_called_once_with_its_own_arguments(run_python, write_file, backend):
    write_file(Path(__file__).read_text(), "sampler.py")
    script = f"""
        import auditor, numpy as np
        from sampler import sample_chain

        chain, expected = [], []
        rng = np.random.default_rng(0)
        report = auditor.trace(sample_chain, rng, chain, power=1, trace_backend={backend!r})
        report.assert_ok()
        assert report.value == sample_chain(np.random.default_rng(0), expected, power=1)
        assert chain == expected
        """

    process = run_python(write_file(script))

    assert process.returncode == 0, process.stderr


def test_exception_of_a_function_carries_the_report():
    with pytest.raises(AttributeError) as caught:
        auditor.trace(sample_chain, np.random.default_rng(0), None, power=1, trace_backend="fork")

    assert caught.value.trace_report.status == 2


def test_module_runs_with_its_package(run_python, write_file):
    write_file("", "study/__init__.py")
    write_file(Path(__file__).read_text(), "study/sampler.py")
    source = (
        "import numpy as np\nfrom .sampler import "
        "sample_chain\nsample_chain(np.random.default_rng(0), [], power=0)"
    )
    write_file(source, "study/__main__.py")

    process = run_python("-m", "auditor", "trace", "-m", "study")

    assert "[MH001]" in process.stderr
    assert "study/sampler.py" in process.stderr


def test_draw_that_only_the_real_run_reaches_is_reported(run_trace, write_file):
    source = """
        import pathlib, random

        if not pathlib.Path("cache").exists():
            pathlib.Path("cache").write_text(str(random.gauss()))
        """

    run = run_trace(write_file(source))

    assert run.status == 3
    assert [note["line"] for note in run.report["not_understood"]] == [4]


def test_failing_script_gives_status_2_and_its_own_traceback(run_python, write_file):
    traced = run_python("-m", "auditor", "trace", write_file("import not_installed_here"))

    assert traced.returncode == 2
    assert "which lacks `not_installed_here`" in " ".join(traced.stderr.split())
    assert "tracer" not in traced.stderr.partition("ModuleNotFoundError")[0]
