"""`gramtable build`, killed at the point that its first argument names."""

import os
import pathlib
import shutil
import signal
import sys
import threading
import time

from pyspark import SparkContext

from gramtable.output import progress
from gramtable.storage.bucket_path import BucketPath
from gramtable_pipeline.calibration import fitting
from gramtable_pipeline.cli.main import main
from gramtable_pipeline.stages import write
from gramtable_pipeline.writing import locks, publishing


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_in_a_task():
    while not SparkContext._active_spark_context.statusTracker().getActiveStageIds():
        time.sleep(0.01)
    die()


def at(owner, name, condition=lambda *_: True, after=False, then=die):
    original = getattr(owner, name)

    def patched(*args, **kwargs):
        if condition(*args) and not after:
            then()
        result = original(*args, **kwargs)
        if condition(*args) and after:
            then()
        return result

    setattr(owner, name, patched)


def in_stage(stage):
    at(
        progress,
        "timed",
        lambda name, *_: name == stage,
        then=threading.Thread(target=die_in_a_task, daemon=True).start,
    )


def remove_one_file_and_die(folder, **_):
    min(folder.iterdir()).unlink()
    die()


STAGES = ("ingest", "tokenize", "select", "entities", "mine", "rank", "embed", "write")
POINTS = {
    **{stage: lambda stage=stage: in_stage(stage) for stage in STAGES},
    "shards written": lambda: at(write, "write_generation", after=True),
    "manifest drafted": lambda: at(pathlib.Path, "replace", lambda _, target: target.name == publishing.PENDING_NAME),
    "manifest proposed": lambda: at(publishing.FolderPublisher, "propose", after=True),
    "calibrate": lambda: at(fitting, "fit_vocabulary"),
    "calibration drafted": lambda: at(pathlib.Path, "replace", lambda _, target: target.suffix == ".calibration"),
    "calibrated": lambda: at(publishing.FolderPublisher, "publish"),
    "published": lambda: at(publishing.FolderPublisher, "_remove_generations"),
    "old one half removed": lambda: setattr(shutil, "rmtree", remove_one_file_and_die),
}


def delete_one_object_and_die(path, objects, delete=BucketPath.delete):
    if any(file.parent.name.startswith("generation") for file in objects):
        delete(path, objects[:1])
        die()
    delete(path, objects)


def is_manifest(path, *_):
    return path.name == "manifest.json"


BUCKET_POINTS = {
    "generation reserved": lambda: at(publishing.BucketPublisher, "new_generation", after=True),
    "shards uploaded": lambda: at(write, "write_generation", after=True),
    "manifest uploaded": lambda: at(publishing.BucketPublisher, "propose", after=True),
    "calibration uploaded": lambda: at(BucketPath, "upload", lambda path, _: "calibration" in path.name, after=True),
    "about to switch": lambda: at(BucketPath, "write_if", is_manifest),
    "switched": lambda: at(BucketPath, "write_if", is_manifest, after=True),
    "old one half deleted": lambda: setattr(BucketPath, "delete", delete_one_object_and_die),
}

if __name__ == "__main__":
    locks.RENEW_SECONDS, locks.EXPIRY_SECONDS = 0.2, 1
    (POINTS | BUCKET_POINTS)[sys.argv[1]]()
    sys.exit(main(["build", *sys.argv[2:]]))
