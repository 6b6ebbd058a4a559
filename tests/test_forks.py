"""A model in other processes."""

import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import tribe
from checkpoints import random_features

FORKS = """
import multiprocessing, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, torch, tribe

def load_and_predict():
    return len(tribe.load(sys.argv[1], device="cpu").predict(sys.argv[2]).data)

torch.set_num_threads(2)
torch.ones(900, 900).exp() @ torch.ones(900, 900)  # starts torch's threads
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(load_and_predict).get(60))

from tribe.core import forks
model, features = tribe.load(sys.argv[1], device="cpu"), dict(np.load(sys.argv[2]))
expected = model.predict(features).data

def predict(given):
    try:
        return np.allclose((given or model).predict(features).data, expected, atol=1e-5)
    except tribe.TribeError as error:
        return str(error)

def in_a_fork(given=None):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(predict, [given]).get(60))

in_a_fork()
in_a_fork(model)
started, forked = threading.Event(), threading.Event()
pause = lambda done, total: (started.set(), forked.wait())
work = (threads := ThreadPoolExecutor(1)).submit(model.predict, features, progress=pause)
started.wait()
try:
    in_a_fork()
finally:
    forked.set()
work.result()
in_a_fork()
forks.note_device("cuda:0")
in_a_fork()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_predicts_or_is_told_to_spawn(cortical_weights, tmp_path):
    np.savez(features := tmp_path / "a.npz", **random_features(150))
    output = subprocess.check_output([sys.executable, "-c", FORKS, cortical_weights, features], text=True)
    n_time_points, inherited, pickled, while_busy, afterwards, after_gpu = output.splitlines()
    assert n_time_points == "75"
    assert [inherited, pickled, afterwards] == ["True"] * 3
    assert "forked while a model was at work" in while_busy
    assert "forked after a model was loaded on a GPU" in after_gpu
    assert 'get_context("spawn")' in while_busy


AFTER_DECODING = """
import gc, os, signal, av, tribe

gc.disable()  # so that the garbage is still there at the fork
graph = av.filter.Graph()  # as decoding leaves one: it has threads, and is part of a cycle
graph.link_nodes(graph.add("anullsrc"), graph.add("abuffersink")).configure()
del graph
if not os.fork():
    signal.alarm(20)
    gc.collect()
    os._exit(0)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_does_not_wait_for_the_threads_of_its_parents_decoder():
    assert subprocess.run([sys.executable, "-c", AFTER_DECODING]).returncode == 0


def test_a_model_pickles_as_its_arguments_and_opens_in_another_folder(small_weights, monkeypatch, tmp_path):
    monkeypatch.chdir(small_weights.parent)
    model, features = tribe.load(small_weights.name, device="cpu", cache=False), random_features(3)
    expected = model.predict(features)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(model)
    assert len(pickled) < 1000
    copy = pickle.loads(pickled).predict(features)
    np.testing.assert_array_equal(copy.data, expected.data)
    assert copy.provenance == expected.provenance


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_once_for_a_thread_that_has_ended(small_weights, monkeypatch):
    model, waits = tribe.load(small_weights, device="cpu"), []
    (thread := threading.Thread(target=model.predict, args=[random_features(3)])).start()
    thread.join()
    monkeypatch.setattr("time.sleep", waits.append)
    for _ in range(2):
        subprocess.run(["true"], preexec_fn=int, check=True)  # with this argument, Python runs the fork hooks
    assert waits == [0.1]
