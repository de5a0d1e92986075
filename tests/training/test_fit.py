import csv
import errno
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from sar_detect.cli.main import sar_detect, sar_train
from sar_detect.evaluation.labels import read_labels
from sar_detect.models.bundle import bundled_model
from sar_detect.models.folders import model_files
from sar_detect.networks.checkpoint import load_checkpoint, save_checkpoint
from sar_detect.networks.detector import Network
from sar_detect.training.photo_set import split_photos
from sar_detect.training.recipe import Recipe
from sar_detect.training.starting import declared_spec
from tests.training.drawn import PASTE, SIZE_WH, draw_set, fit_arguments, model_recipe, run_fit, same_weights

SAR_TRAIN = str(Path(sysconfig.get_path("scripts"), "sar-train"))
ON_ONE_CORE = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
NOT_EXPORTED = {"tiny": {"role": "teacher"}}
CHECKPOINT = Path(__file__).with_name("format-1.safetensors")


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """A GPU's kernels do not repeat to the last bit."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def history(folder):
    with (folder / "curves.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def test_a_network_learns_to_find_people_in_photos_that_it_has_not_seen(drawn, tmp_path, capsys):
    out = tmp_path / "run"
    models = {"tiny": {"batch": 16, "epochs": 3, "steps_per_epoch": 50}}
    assert run_fit(drawn / "labels.json", out, models=models, hold_out=["site0"]) == 0
    first, _, last = history(out / "tiny")
    assert last["held_out_loss"] < first["held_out_loss"] and last["box_loss"] < first["box_loss"]
    assert (out / "tiny/curves.png").exists() and not (out / "photos.cache").exists()
    assert {photo.group for photo in read_labels(out / "held-out.json")} == {"site0"}
    capsys.readouterr()
    assert sar_detect(["eval", str(out / "held-out.json"), "--engine", str(out / "tiny.onnx"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["found"]["count"] >= 9 and scores["people"] == 12 and scores["ap50"] > 0.3


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one_with_the_same_seed(drawn, tmp_path, caplog):
    def arguments(name, *options):
        models = {"tiny": {"paste": PASTE, "epochs": 4, "role": "teacher"}}
        masks = shutil.copytree(drawn / "masks", tmp_path / "masks", dirs_exist_ok=True)
        for file in masks.glob("photo[1-9]*"):  # which leaves work for the segmenter
            file.unlink()
        return fit_arguments(
            drawn / "labels.json", tmp_path / name, "--masks", masks, *options, models=models
        )

    with subprocess.Popen(
        [SAR_TRAIN, *arguments("killed")], stderr=subprocess.PIPE, env=ON_ONE_CORE
    ) as child:
        next(line for line in child.stderr if b"epoch 2" in line)
        child.kill()
    (tmp_path / "killed/tiny.safetensors").unlink(missing_ok=True)  # on a busy machine the kill can come late
    assert sar_train(arguments("killed")) == 0
    assert "going on after epoch" in caplog.text
    assert [row["epoch"] for row in history(tmp_path / "killed/tiny")] == [1, 2, 3, 4]
    assert sar_train(arguments("whole", "--workers", "1")) == 0
    assert same_weights(tmp_path / "killed/tiny.safetensors", tmp_path / "whole/tiny.safetensors")


def test_another_seed_gives_other_weights(drawn, tmp_path):
    for seed in (0, 1):
        assert run_fit(drawn / "labels.json", tmp_path / f"{seed}", models=NOT_EXPORTED, seed=seed) == 0
    assert not same_weights(tmp_path / "0/tiny.safetensors", tmp_path / "1/tiny.safetensors")


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_two_processes_train_one_model_under_torchrun(drawn, tmp_path):
    models = {"tiny": {"epochs": 2, "paste": {"share": 0}}}
    arguments = fit_arguments(drawn / "labels.json", tmp_path / "two", models=models)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "--no-python", SAR_TRAIN, *arguments]
    ended = subprocess.run(
        command, capture_output=True, text=True, env={**ON_ONE_CORE, "GLOO_SOCKET_IFNAME": "lo"}
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("Search with") == ended.stderr.count("tiny: epoch 2") == 1

    assert run_fit(drawn / "labels.json", tmp_path / "one", models=models) == 0
    assert not same_weights(tmp_path / "one/tiny.safetensors", tmp_path / "two/tiny.safetensors")
    one, two = (torch.load(tmp_path / name / "tiny/state.pt")["extras"] for name in ("one", "two"))
    is_seen_by_one, is_seen_by_two = one["person_scores"].isfinite(), two["person_scores"].isfinite()
    assert is_seen_by_two.sum() > is_seen_by_one.sum()


def test_the_default_recipe_fine_tunes_the_bundled_models_on_one_photo(tmp_path, capsys, caplog):
    labels, out = draw_set(tmp_path / "set", count=1) / "labels.json", tmp_path / "run"
    brief = ["--set", "epochs=1", "--set", "steps_per_epoch=1", "--set", "batch=2"]
    assert sar_train(["fit", str(labels), "--out", str(out), *brief]) == 0
    assert "No people could be held out" in caplog.text
    folder = re.search(r'run PHOTOS --engine "(.*)"\n\nCANNOT TELL', capsys.readouterr().out)[1]
    assert [model.name for model in model_files([folder])[2:4]] == ["expert_large.onnx", "judge.onnx"]
    assert model_files([folder])[3] == bundled_model("judge")
    for name in ("scout", "expert", "expert_large"):
        ours, bundled = load_checkpoint(out / f"{name}.safetensors")[1], declared_spec(bundled_model(name))
        assert ours == bundled


@pytest.mark.parametrize("label_format", ["yolo", "voc", "visdrone"])
def test_each_label_format_trains_as_coco_does(label_format, tmp_path):
    folder = draw_set(tmp_path / "set", count=2)
    coco = json.loads((folder / "labels.json").read_text())
    (folder / "labels").mkdir()
    for image in coco["images"]:
        rows = []
        for person in (row for row in coco["annotations"] if row["image_id"] == image["id"]):
            x, y, w, h = person["bbox"] = [round(value) for value in person["bbox"]]
            shares = np.array([x + w / 2, y + h / 2, w, h]) / np.tile(SIZE_WH, 2)
            corners = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            row = {
                "yolo": f"0 {' '.join(map(str, shares))}",
                "voc": f"<object><name>human</name><bndbox>{corners}</bndbox></object>",
                "visdrone": f"{x},{y},{w},{h},1,1,0,0",
            }
            rows.append(row[label_format])
        text, suffix = "\n".join(rows), ".xml" if label_format == "voc" else ".txt"
        text = f"<annotation>{text}</annotation>" if label_format == "voc" else text
        (folder / "labels" / f"photo{image['id']}{suffix}").write_text(text)
    (folder / "labels.json").write_text(json.dumps(coco))
    assert run_fit(folder / "labels.json", tmp_path / "coco", models=NOT_EXPORTED) == 0
    assert run_fit(folder / "labels", tmp_path / "other", models=NOT_EXPORTED) == 0
    assert same_weights(tmp_path / "coco/tiny.safetensors", tmp_path / "other/tiny.safetensors")


def test_whole_groups_are_held_out_whatever_the_seed_or_the_folder(labelled):
    def held_out(photos, **recipe):
        split = split_photos(photos, [], Recipe(hold_out=0.3, models={"a": model_recipe()}, **recipe))
        assert len(split.labelled) + len(split.held_out) == len(photos)
        return [(photo.group, photo.path.name) for photo in split.held_out]

    assert held_out(labelled) == held_out(labelled, seed=5)
    assert len(held_out(labelled)) == 3 and len({group for group, _ in held_out(labelled)}) == 1
    assert held_out([replace(photo, group="one site") for photo in labelled]) == []
    loose = [replace(photo, group="") for photo in labelled]
    assert held_out(loose) == held_out([replace(p, path=Path("moved", p.path.name)) for p in loose]) != []


def test_a_run_is_resumed_after_a_move_but_not_with_other_settings_or_labels(tmp_path, capsys, caplog):
    folder, out = draw_set(tmp_path / "set", count=2), tmp_path / "run"
    assert run_fit(folder / "labels.json", out, models=NOT_EXPORTED) == 0
    labels = folder.rename(tmp_path / "moved") / "labels.json"
    assert run_fit(labels, out, models=NOT_EXPORTED) == 0
    assert "tiny is trained already" in caplog.text
    assert run_fit(labels, out, "--set", "batch=6", models=NOT_EXPORTED) == 2
    assert "other settings (batch)" in capsys.readouterr().err
    coco = json.loads(labels.read_text())
    labels.write_text(json.dumps({**coco, "annotations": coco["annotations"][1:]}))
    assert run_fit(labels, out, models=NOT_EXPORTED) == 2
    assert "other settings (photos)" in capsys.readouterr().err


def test_a_run_goes_on_with_another_search_with_and_after_a_release_adds_a_key(drawn, tmp_path, capsys):
    labels, out, models = drawn / "labels.json", tmp_path / "run", {"tiny": {"paste": PASTE}}
    assert run_fit(labels, out, models=models) == 0
    settings = json.loads((out / "tiny/settings.json").read_text())
    del settings["paste"]["missed_share"]
    (out / "tiny/settings.json").write_text(json.dumps(settings))
    assert run_fit(labels, out, models=models, search_with=["tiny"]) == 0
    assert run_fit(labels, out, "--set", "paste.missed_share=0.9", models=models) == 2
    assert "other settings (paste)" in capsys.readouterr().err


def test_a_run_whose_starting_file_became_another_network_is_refused(drawn, tmp_path, capsys):
    labels, out, start = drawn / "labels.json", tmp_path / "run", tmp_path / "start.safetensors"
    models = {"tiny": {"role": "teacher", "start_from": str(shutil.copy(CHECKPOINT, start))}}
    assert run_fit(labels, out, models=models) == 0
    (out / "tiny.safetensors").unlink()
    spec = load_checkpoint(start)[1]
    spec = replace(spec, architecture={**spec.architecture, "width": 40})
    save_checkpoint(Network(spec.architecture, spec.anchors_wh), spec, start)
    assert run_fit(labels, out, models=models) == 2
    assert "the file in start_from has changed" in capsys.readouterr().err


def test_gentle_fine_tuning_keeps_the_norms_and_ends_part_of_the_way_back(drawn, tmp_path):
    start = CHECKPOINT
    for share in (0, 0.75):
        models = {
            "tiny": {"role": "teacher", "start_from": str(start), "freeze_norms": True, "keep_share": share}
        }
        assert run_fit(drawn / "labels.json", tmp_path / f"{share * 100:.0f}", models=models) == 0
    before, far, near = map(
        load_file, (start, tmp_path / "0/tiny.safetensors", tmp_path / "75/tiny.safetensors")
    )
    moved = {name for name in before if not torch.equal(before[name], far[name])}
    assert moved and not any("running_" in name for name in moved)
    for name in moved:
        assert torch.allclose(near[name], 0.75 * before[name] + 0.25 * far[name], atol=1e-6)


def test_minutes_cut_the_schedule_short_but_still_end_it(drawn, tmp_path):
    models = {"tiny": {"role": "teacher", "epochs": 50, "minutes": 1e-6}}
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 0
    progress = torch.load(tmp_path / "run/tiny/state.pt")["progress"]
    assert len(progress["history"]) == 2 and progress["schedule"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"architecture": {"yolo": "q"}}, "yolo takes one of n, s, m, l, x"),
        ({"architecture": {"backbone": "resnet19"}}, "no backbone called 'resnet19'"),
        ({"architecture": {"backbone": "test_resnet", "depth": 3}}, "cannot be built"),
        ({"architecture": {"backbone": "test_resnet", "stride": 12}}, "no stage at that stride"),
        ({"architecture": {"backbone": "test_vit"}}, "cannot be built"),
        ({"architecture": {"backbone": "test_convnext"}}, "can only have the role teacher"),
        ({"start_from": "bundled:giant"}, "needs bundled:giant"),
        ({"distil": "gone.safetensors"}, "needs gone.safetensors"),
        ({"alarms_from": str(CHECKPOINT)}, "name its ONNX file instead"),
        ({"ssod": {"teachers": [str(CHECKPOINT)]}}, "name its ONNX file instead"),
        ({"start_from": "first", "prune_to": 0.5}, "prune_to needs a ConvNeXt, which first is not"),
        ({"architecture": {"yolo": "n"}, "distil": "first", "distil_margin_px": 16}, "multiples of 32"),
    ],
)
def test_a_fault_in_a_later_model_is_found_before_any_training(drawn, tmp_path, capsys, second, message):
    models = {"first": {}, "second": second}
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models, label_share=0.5) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "hold_out=[site9]"], "groups that the labels lack: site9"),
        (["--set", "hold_out=1"], "no labelled people are left"),
        (["--set", "person_px=[400, 900]"], "cannot be scaled to person_px"),
        (["--unlabelled", "images"], "the unlabelled photos would go unused"),
        (["--unlabelled", "nowhere"], "nowhere: no such file or folder"),
        (["--masks", "nowhere"], "not a folder of PNG masks"),
        (["--person-class", "dog"], "has no class dog"),
        (["--workers", "-1"], "cannot be negative"),
        (["labels.json"], "is in two of the sets"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(drawn, tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(drawn)
    assert run_fit("labels.json", tmp_path / "run", *options) == 2
    assert message in capsys.readouterr().err


def test_a_second_run_in_a_folder_is_refused_and_harms_nothing(drawn, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/photos.cache").write_text("the first run's")
    with FileLock(tmp_path / "run/.lock"):
        assert run_fit(drawn / "labels.json", tmp_path / "run") == 2
    assert "another sar-train" in capsys.readouterr().err
    assert (tmp_path / "run/photos.cache").read_text() == "the first run's"


def test_a_disk_too_small_for_the_photos_is_refused_at_once(drawn, tmp_path, monkeypatch, capsys):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert run_fit(drawn / "labels.json", tmp_path / "run") == 1
    assert "take 0.00369 GB" in capsys.readouterr().err


def test_a_disk_that_fills_loses_no_finished_epoch(drawn, tmp_path, monkeypatch, capsys, caplog):
    def fsync(_):
        if (tmp_path / "run/tiny/state.pt").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    models = {"tiny": {"role": "teacher", "epochs": 2}}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 1
    assert "No space left" in capsys.readouterr().err
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 0
    assert "going on after epoch 1" in caplog.text


def test_a_diverging_run_stops_and_exports_nothing(drawn, tmp_path, capsys):
    models = {"tiny": {"learning_rate": 1e30, "steps_per_epoch": 4}}
    assert run_fit(drawn / "labels.json", tmp_path / "run", models=models) == 1
    assert "diverged" in capsys.readouterr().err
    assert not list((tmp_path / "run").glob("tiny.*"))
