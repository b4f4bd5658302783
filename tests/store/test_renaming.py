from dataclasses import replace

import numpy as np

from rlinspect.model.batch import EPISODE_ID, KIND, ModuleBatch, StoredBatch
from rlinspect.model.columns import blobs, dense
from rlinspect.model.events import Abandoned, TrainBatches
from rlinspect.model.packet import Block
from tests.support.packets import inspector_of, packet


def chunk(trial, t, ending):
    """Three steps of the episode that every trial calls 17."""
    made = packet(0, 3, t=t, ending=ending)
    segments = [segment._replace(episode_id="17") for segment in made.segments]
    running = [] if ending else ["17"]
    return replace(made, segments=segments, running=running, source=trial, trial=trial)


def test_trials_and_restarts_that_use_an_id_again():
    ins = inspector_of(
        [
            chunk("trial a", 0, 0),
            chunk("trial b", 0, 0),
            chunk("trial a", 3, 1),
            chunk("trial b", 3, 0),
        ]
    )
    ins._store.take(Abandoned("trial b"))
    ins._store.take(chunk("trial b", 0, 1))
    assert ins.episodes.summary()[["episode_id", "trial", "length", "status"]].values.tolist() == [
        ["17", "trial a", 6, "terminated"],
        ["17~2", "trial b", 6, "abandoned"],
        ["17~3", "trial b", 3, "terminated"],
    ]
    assert len(ins.episodes.to_dataframe()) == 15

    rows = Block({EPISODE_ID: blobs("text", [b"17", None, b"18"]), KIND: dense(np.zeros(3))}, 3)
    batch = StoredBatch(1, (ModuleBatch("policy", rows, {}),))
    for trial, name in (("trial a", "17"), ("trial b", "17~3")):
        ins._store.take(TrainBatches((batch,), trial))
        (module,) = ins._store.batches.held[-1].modules
        assert module.block.columns[EPISODE_ID].tolist() == [name, None, "18"]
