"""``transcode`` on folders: no source is harmed, no result is wrong or partial, and runs resume."""

import errno
import os
import signal
import stat
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid

from numbagpu import NoDeviceError, htj2k
from numbagpu.htj2k.pipeline import device_engine
from numbagpu.integrations import dicom
from numbagpu.integrations.archives import conversion, moving
from tests.integrations.dicom.files import as_bytes, dataset_of, image, part_1, uncompressed, volume
from tests.integrations.dicom.transcoded import assert_faithful

pytestmark = pytest.mark.xdist_group("htj2k")

VOLUME = volume(6, shape=(8, 12))
NAMES = ["a", "b.dcm", "x/a", "x/y/c"]


@pytest.fixture(autouse=True)
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in zip(NAMES, VOLUME, strict=False):
        put(f"in/{name}", uncompressed(pixels))


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else as_bytes(content))


def tree(top):
    """Every file's contents and time, hidden ones included."""
    files = sorted(path for path in Path(top).rglob("*") if path.is_file())
    return {str(p.relative_to(top)): (p.read_bytes(), p.stat().st_mtime_ns) for p in files}


def run(sources="in", destination="out", **options):
    outcomes = dicom.transcode(sources, destination, device="cpu", errors="return", **options)
    return {str(outcome.source): outcome for outcome in outcomes}


def statuses(outcomes):
    return [outcome.status for outcome in outcomes.values()]


def assert_finished():
    assert list(tree("out")) == NAMES
    assert not list(Path("out").glob(".*"))
    for name in NAMES:
        assert_faithful(f"in/{name}", f"out/{name}")


# Names


def test_a_folder_keeps_its_layout_and_the_sources_are_untouched():
    before, seen = tree("in"), []
    outcomes = run(progress=seen.append)
    assert_finished()
    assert tree("in") == before
    assert seen == list(outcomes.values())
    for name, outcome in zip(NAMES, seen, strict=True):
        source, target = Path("in", name), Path("out", name)
        sizes = (source.stat().st_size, target.stat().st_size)
        assert outcome == dicom.Outcome(source, "converted", target, "", *sizes)


def test_files_of_one_name_stay_apart_and_a_repeated_one_counts_once():
    assert len(run(["in/x/a", "in/a", "in/x/../a", "in/x", "in/b.dcm"])) == 4
    assert_finished()


@pytest.mark.parametrize("force", [False, True])
def test_two_sources_never_share_a_result_through_a_link(force):
    Path("out").mkdir()
    Path("out/x").symlink_to(".")
    assert "out/x/a already holds in/a" in run(force=force)["in/x/a"].reason
    assert_faithful("in/a", "out/a")


def test_a_circle_of_links_is_reported():
    Path("in/x/up").symlink_to("..")
    assert run()["in/x/up"].reason == "it is the same folder as in"
    assert_finished()


def test_a_private_source_has_a_private_result():
    Path("in/a").chmod(0o400)
    run()
    assert stat.S_IMODE(Path("out/a").stat().st_mode) == 0o600


# The sources


@pytest.mark.parametrize("destination", ["in", "in/x", "in/new/er", "link", "link/new", "far"])
def test_a_destination_within_the_sources_is_refused(destination):
    Path("link").symlink_to("in")
    Path("far").mkdir()
    Path("in/near").symlink_to("../far")
    before = sorted(Path().rglob("*")), tree("in")
    with pytest.raises(ValueError, match="choose one outside it"):
        run(destination=destination, force=True)
    assert (sorted(Path().rglob("*")), tree("in")) == before


def test_a_destination_around_the_sources_gets_nothing_into_them():
    put("in/in/a", uncompressed(VOLUME[4]))
    put("in/in/new", uncompressed(VOLUME[5]))
    before = tree("in")
    outcomes = run(destination=".", force=True)
    assert "in/a is a source" in outcomes["in/in/a"].reason
    assert "in/new is within the source in" in outcomes["in/in/new"].reason
    assert tree("in") == before
    assert_faithful("in/x/a", "x/a")


def test_a_file_is_not_converted_in_place():
    before = tree("in")
    assert "in/a is a source" in run("in/a", "in", force=True)["in/a"].reason
    assert tree("in") == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_links_from_the_destination_to_the_sources_are_not_followed(link):
    Path("out").mkdir()
    link(os.path.abspath("in/b.dcm"), "out/a")
    Path("out/x").symlink_to("../in/x/y")
    before = tree("in")
    assert statuses(run(force=True)) == ["failed", "converted", "failed", "failed"]
    assert tree("in") == before


def test_a_source_that_is_a_link_into_the_destination():
    put("out/z", uncompressed(VOLUME[4]))
    Path("in/z").symlink_to("../out/z")
    before = tree("in")
    assert "out/z is a source" in run(force=True)["in/z"].reason
    assert tree("in") == before


# What is at the destination


@pytest.mark.parametrize("kind", ["a note", "cut", "one pixel", "one element", "the source"])
def test_an_existing_file_is_checked_and_replaced_only_by_force(kind):
    put("other/a", uncompressed(VOLUME[0] ^ (np.arange(12) == 5)))
    run("other", "others")
    run()
    good = Path("out/a").read_bytes()
    wrong = {
        "a note": b"mine",
        "cut": good[:-10],
        "one pixel": Path("others/a").read_bytes(),
        "one element": good.replace(b"0.75", b"0.76"),
        "the source": Path("in/a").read_bytes(),
    }
    put("out/a", wrong[kind])
    before = tree("out")
    outcomes = run()
    assert statuses(outcomes) == ["failed", "present", "present", "present"]
    assert "out/a exists, and is not this file's result" in outcomes["in/a"].reason
    assert tree("out") == before
    assert statuses(run(force=True)) == ["converted", "present", "present", "present"]
    assert_finished()


def test_force_replaces_a_link_and_not_what_it_leads_to():
    put("theirs", b"mine")
    Path("out").mkdir()
    Path("out/a").symlink_to("../theirs")
    run(force=True)
    assert Path("theirs").read_bytes() == b"mine"
    assert_finished()


def test_a_folder_or_a_file_in_the_way_is_kept():
    put("out/a/mine", b"mine")
    put("out/x", b"mine")
    outcomes = run(force=True)
    assert statuses(outcomes) == ["failed", "converted", "failed", "failed"]
    assert "out/x is not a folder" in outcomes["in/x/a"].reason
    assert list(tree("out")) == ["a/mine", "b.dcm", "x"]


def test_a_result_is_on_disk_before_it_has_a_name_and_its_name_before_it_counts(monkeypatch):
    def link(staged, target):
        assert (os.stat(staged).st_ino, os.stat(staged).st_size) in synced
        synced.discard((os.stat(target.parent).st_ino, None))
        real_link(staged, target)

    def fsync(descriptor):
        status = os.fstat(descriptor)
        synced.add((status.st_ino, status.st_size if stat.S_ISREG(status.st_mode) else None))

    def counted(outcome):
        assert (os.stat(outcome.target.parent).st_ino, None) in synced

    synced, real_link = set(), os.link
    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(os, "fsync", fsync)
    assert statuses(run(progress=counted)) == ["converted"] * 4


@pytest.mark.skipif(moving._renameat2 is None, reason="needs Linux")
def test_without_hard_links_a_name_is_still_never_empty(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(Path, "touch", refuse)
    run()
    assert_finished()


# Failures


def test_bad_and_stray_files_are_reported_and_the_others_go_on():
    stream = part_1(VOLUME[0])
    put("in/bad stream", image(VOLUME[0], codestreams=[stream[:-40]], syntax=uid.JPEG2000Lossless))
    put("in/classic", image(VOLUME[0], codestreams=[stream], syntax=uid.JPEG2000Lossless))
    put("in/cut", Path("in/a").read_bytes()[:-1])
    put("in/empty", b"")
    put("in/.hidden", b"")
    put("in/notes.txt", b"a note")
    put("in/DICOMDIR", dataset_of(uid.ExplicitVRLittleEndian, uid.MediaStorageDirectoryStorage))
    Path("in/lost").symlink_to("nowhere")
    with pytest.raises(dicom.DicomError, match=r"4 of 12 files failed.*in/cut \(the file is trunc"):
        dicom.transcode("in", "out", device="cpu")
    assert list(tree("out")) == sorted([*NAMES, "classic"])
    skipped = [name for name, outcome in run().items() if outcome.status == "skipped"]
    assert skipped == ["in/.hidden", "in/DICOMDIR", "in/notes.txt"]
    os.mkfifo("pipe")
    assert statuses(run(["in/notes.txt", "missing", "pipe"])) == ["failed"] * 3


def test_a_folder_that_cannot_be_listed_is_a_failure(monkeypatch):
    def scandir(path, real=os.scandir):
        if path == "in/x":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert statuses(run()) == ["failed", "converted", "converted"]


@pytest.mark.parametrize("fault", ["wrong", "cut"])
@pytest.mark.parametrize("function", ["encode_batch", "transcode_batch"])
def test_a_result_that_does_not_decode_to_its_source_is_discarded(monkeypatch, function, fault):
    def faulty(items, **options):
        results = real(items, **options)
        is_hit = [np.array_equal(htj2k.decode(each, device="cpu"), VOLUME[4]) for each in results]
        return [wrong if hit else each for each, hit in zip(results, is_hit, strict=True)]

    real, codestreams = getattr(htj2k, function), list(map(part_1, VOLUME[3:]))
    wrong = htj2k.encode_batch([VOLUME[4] ^ (np.arange(12) == 5)], device="cpu")[0]
    wrong = wrong[:-20] if fault == "cut" else wrong
    classic = image(*VOLUME[3:], codestreams=codestreams, syntax=uid.JPEG2000Lossless)
    put("in/b2", uncompressed(*VOLUME[3:]) if function == "encode_batch" else classic)
    monkeypatch.setattr(htj2k, function, faulty)
    assert "so it was discarded" in run()["in/b2"].reason
    assert_finished()


def test_a_full_disk_leaves_nothing_partial_and_the_next_run_finishes(monkeypatch):
    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(room, None) is None:
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    room = iter(range(2))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        failures = [each.reason for each in run().values() if each.status == "failed"]
    assert len(failures) == len(tree("out")) == 2
    assert "No space left on device; make room and run it again" in failures[0]
    assert sorted(statuses(run())) == ["converted", "converted", "present", "present"]
    assert_finished()


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_run_is_finished_by_the_next():
    def link(staged, target, real=os.link):
        if target.name == "b.dcm":
            os.kill(os.getpid(), signal.SIGKILL)
        real(staged, target)

    run(destination="warm")
    if not (child := os.fork()):
        try:
            os.link = link
            run()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert [name[0] for name in tree("out")] == [".", ".", ".", "a"]
    assert statuses(run()) == ["present", "converted", "converted", "converted"]
    assert_finished()


def test_a_second_run_does_not_disturb_one_that_is_going_on(monkeypatch):
    monkeypatch.setattr(conversion, "BATCH_ITEMS", 1)
    outcomes = run(progress=lambda _: run("in/b.dcm"))
    assert statuses(outcomes) == ["converted", "present", "converted", "converted"]
    assert_finished()


def test_no_gpu_is_an_error_before_anything_is_written(monkeypatch):
    def refuse():
        raise NoDeviceError("there is none")

    monkeypatch.setattr(device_engine, "initialize", refuse)
    with pytest.raises(NoDeviceError, match="device='cpu'"):
        dicom.transcode("in", "out")
    assert not Path("out").exists()


def test_bad_arguments():
    with pytest.raises(TypeError, match="a path or a list of paths"):
        run(Path("in/a").read_bytes())
    with pytest.raises(ValueError, match="errors must be"):
        dicom.transcode("in", "out", errors="ignore")
    with pytest.raises(ValueError, match="device must be"):
        dicom.transcode("in", "out", device="tpu")


# Batches


@pytest.fixture
def batches(monkeypatch):
    """The sizes of those that are encoded. One of over 8 frames runs out of memory."""

    def counting(images, real=htj2k.encode_batch, **options):
        if len(images) > 8:
            raise MemoryError
        sizes.append(len(images))
        return real(images, **options)

    sizes = []
    put("in/b2", uncompressed(*VOLUME))
    monkeypatch.setattr(htj2k, "encode_batch", counting)
    return sizes


def test_batches_span_files_and_split_them(monkeypatch, batches):
    monkeypatch.setattr(conversion, "BATCH_ITEMS", 4)
    run()
    assert batches == [4, 4, 2]
    assert_faithful("in/b2", "out/b2")


def test_batches_are_bounded_in_bytes(monkeypatch, batches):
    monkeypatch.setattr(conversion, "BATCH_BYTES", 2 * VOLUME[0].nbytes)
    assert statuses(run()) == ["converted"] * 5
    assert max(batches) == 2


def test_a_batch_that_does_not_fit_is_halved(batches):
    assert statuses(run()) == ["converted"] * 5
    assert batches == [5, 5]
