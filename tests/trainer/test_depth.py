"""A reader can follow a training batch from the command to a block."""

import traceback
from pathlib import Path

import cl_lightning as cl
from cl_lightning.backbone import block

PACKAGE = str(Path(cl.__file__).parent)


def test_a_batch_of_evoprompt_is_at_most_18_of_our_frames_deep(cli, config, monkeypatch):
    paths, attend = {}, block._attend

    def noting(layer, index, normed, attachment, rows):
        names = [x.name for x in traceback.extract_stack() if x.filename.startswith(PACKAGE)]
        if "training_step" in names:
            paths["query" if "query" in names else "prompted"] = names
        return attend(layer, index, normed, attachment, rows)

    monkeypatch.setattr(block, "_attend", noting)
    flags = ["--model.epochs=1", "--data.num_tasks=1", "--data.augmentation.flip=0.5"]
    cli("fit", "--config", config, *flags).ok()
    assert paths.keys() == {"query", "prompted"}
    for names in paths.values():
        assert (names[0], names[-1]) == ("main", "run_block")
        assert len(names) <= 18, names
