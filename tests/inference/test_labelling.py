import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dbnrun


def read_rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_audit_ranks_the_changed_labels_first(cli, tiny):
    x, y = np.load("tiny.npz").values()
    y[[3, 30, 90]] = "b"
    np.savez("tiny.npz", x=x, y=y)
    cli("run", tiny, "--out", "run")
    rows = read_rows(cli("audit", "run", "tiny.npz", "--plot", "sheet.png").stdout)
    expected = {(f"tiny.npz:{row}", "b", "a") for row in (4, 31, 91)}
    assert {(r["input"], r["label"], r["predicted"]) for r in rows[:3]} == expected
    assert len(rows) == 120 and Path("sheet.png").exists()

    model, top = (
        dbnrun.load("run"),
        read_rows(cli("predict", "run", "tiny.npz", "--top-k", 9).stdout),
    )
    for row, probabilities in zip(top, model.predict_proba(x), strict=True):
        assert row["label_3"] == model.classes[probabilities.argmin()]
        assert float(row["probability_2"]) == pytest.approx(np.median(probabilities), abs=1e-6)
    assert len(repr(model).splitlines()) < 8


@pytest.mark.parametrize("pool", ["pool", "pool.csv", "pool.npy"])
def test_a_filled_in_table_of_suggestions_is_training_data(cli, tiny, pool):
    x = 255 * np.load("tiny.npz")["x"]
    np.save("pool.npy", x)
    rows = (f"{n % 2 + n / 999:.3f},{['red', 'dark blue'][n % 2]}\n" for n in range(120))
    Path("pool.csv").write_text("size,colour\n" + "".join(rows))
    Path("pool").mkdir()
    for number, image in enumerate(x):
        Image.fromarray(image).save(f"pool/{number}.png")
    cli("pretrain", tiny, "data.train=null", f"data.unlabelled={pool}", "--out", "stack")
    cli("suggest", "stack", pool, "--count", 20, "--out", "to/label.csv")
    header, *lines = Path("to/label.csv").read_text().splitlines()
    filled = [line + "pq"[number % 2] for number, line in enumerate(lines)]
    Path("to/label.csv").write_text("\n".join([header, *filled]))
    output = cli("finetune", tiny, "data.train=to/label.csv", "--from", "stack", "--out", "run")
    assert "2 classes: p, q" in output.stderr
    assert "may hold labels" in cli.fails(
        "suggest", "stack", pool, "--count", 1, "--out", "to/label.csv"
    )


def test_a_note_on_a_list_of_files_comes_once(tiny, caplog):
    model, paths = dbnrun.load(dbnrun.run(tiny)), [f"{number}.png" for number in range(5)]
    for path in paths:
        Image.fromarray(np.eye(16, dtype=np.uint8) * 255).save(path)
    assert len(model.predict(paths)) == 5
    assert [record.message for record in caplog.records] == [
        "0.png and 4 more: resized 5 image(s) to 8×8"
    ]
