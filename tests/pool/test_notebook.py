"""A pool in a real Jupyter kernel."""

import asyncio
import re
from pathlib import Path

import pytest
from running import DEADLINE, all_gone

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


def errors(cell):
    return [output.ename for output in cell.outputs if output.output_type == "error"]


def test_the_example_survives_its_mistake_and_plots(tmp_path):
    pytest.importorskip("matplotlib")
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/smoothing.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=DEADLINE).execute(cwd=tmp_path)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [name for cell in cells for name in errors(cell)] == ["IndexError"]
    assert "image/png" in cells[-2].outputs[-1].data


class Client(nbclient.NotebookClient):
    """Presses the stop button when a cell prints "stop me"."""

    def process_message(self, message, cell, index):
        if "stop me" in message["content"].get("text", ""):
            self.pressing = asyncio.ensure_future(self.km.interrupt_kernel())
        return super().process_message(message, cell, index)


CELLS = {
    "no pool": "%load_ext pgas\nget_ipython().run_cell_magic('pgas', '', 'pass')",
    "start": "import os, pgas\nfirst, pool = pgas.Pool(1), pgas.Pool(2)\ndef f(): return 1\n"
    "out = open(os.devnull, 'w')\nprint(*first.run(os.getpid), *pool.run(os.getpid))",
    "assign": "%%pgas\nout = await pgas.reduce_all(f())\nprint('out is', out)",
    "redefine": "def f(): return 10",
    "kept": "%%pgas\nout + f() + pgas.rank_me()",
    "named": "%%pgas first\npgas.rank_n()",
    "error": "%%pgas\nif pgas.rank_me():\n    {}['missing']\nawait pgas.barrier()",
    "syntax": "%%pgas\nout +",
    "collective": "%%pgas\nimport trio\nif pgas.rank_me():\n    print('stop me')\n"
    "    await trio.sleep_forever()\nawait pgas.barrier()",
    "computing": "%%pgas\nif pgas.rank_me(): print('stop me')\nwhile True: pass",
    "still kept": "%%pgas\nawait pgas.reduce_all(out)",
    "task": "pool.submit(print, 'from a task').result()",
}


def test_cells_keep_data_through_errors_and_interrupts_until_the_kernel_is_killed(tmp_path):
    cells = {name: nbformat.v4.new_code_cell(source) for name, source in CELLS.items()}
    notebook = nbformat.v4.new_notebook(cells=list(cells.values()))
    client = Client(notebook, timeout=DEADLINE, allow_errors=True, shutdown_kernel="immediate")
    client.execute(cwd=tmp_path)
    assert "%%pgas needs a pool" in str(cells.pop("no pool").outputs)
    assert {name: errors(cell) for name, cell in cells.items() if errors(cell)} == {
        "error": ["KeyError"],
        "syntax": ["SyntaxError"],
        "collective": ["KeyboardInterrupt"],
        "computing": ["KeyboardInterrupt"],
    }
    assert re.search(r"line 3.*\n +\{\}\['missing'\]", "".join(cells["error"].outputs[0].traceback))
    assert printed(cells["assign"]) == "out is 2\n" * 2
    assert printed(cells["kept"]) == "[0] 12\n[1] 13\n"
    assert printed(cells["named"]) == "[0] 1\n"
    assert printed(cells["still kept"]) == "[0] 4\n[1] 4\n"
    assert printed(cells["task"]) == "from a task\n"
    pids = printed(cells["start"]).split()
    assert len(pids) == 3
    assert all_gone(pids)
