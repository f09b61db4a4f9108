"""Checkpoints on a real S3 server, which listens on loopback only."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest
from support import BLOCKCTL

import blockd

USER, PASSWORD = "blockd-test", "blockd-test-password"
TABLE = pa.table({"n": range(1000), "word": [f"w{n % 7}" for n in range(1000)]})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("there is no minio on the PATH")
    data, port = tmp_path_factory.mktemp("minio"), free_port()
    settings = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path_factory.mktemp("home")),
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = ["minio", "server", "--quiet", f"--address=127.0.0.1:{port}", data]
    with subprocess.Popen(command, env=settings) as process, pytest.MonkeyPatch.context() as patch:
        try:
            for name in os.environ:
                if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                    patch.delenv(name)
            # With all of these set, no client looks for a cloud's metadata address.
            patch.setenv("AWS_ACCESS_KEY_ID", USER)
            patch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
            patch.setenv("AWS_REGION", "us-east-1")
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            files = pyarrow.fs.S3FileSystem(
                access_key=USER,
                secret_key=PASSWORD,
                region="us-east-1",
                endpoint_override=f"http://127.0.0.1:{port}",
                allow_bucket_creation=True,
            )
            for attempts_left in reversed(range(100)):
                try:
                    files.create_dir("bucket")
                    break
                except OSError:
                    assert attempts_left and process.poll() is None
                    time.sleep(0.2)
            yield files, data, process
        finally:
            process.kill()


@pytest.fixture
def files(server):
    return server[0]


def names(files, prefix):
    found = files.get_file_info(pyarrow.fs.FileSelector(prefix, allow_not_found=True))
    return sorted(file.base_name for file in found)


def test_table_comes_back_whole_and_by_column(files):
    blockd.write_checkpoint(TABLE, "s3://bucket/a dir/é/")
    assert names(files, "bucket/a dir/é") == ["manifest", "part-00000"]
    assert blockd.read_checkpoint("s3://bucket/a dir/é") == TABLE
    assert blockd.read_checkpoint(Path("s3://bucket/a dir/é"), ["word"]) == TABLE.select(["word"])


def test_large_table_goes_in_pieces_and_has_the_same_bytes_as_a_local_one(files, tmp_path):
    table = pa.table({"noise": np.random.default_rng(1).integers(0, 2**63, 6_000_000)})
    blockd.write_checkpoint(table, "s3://bucket/large")
    assert blockd.read_checkpoint("s3://bucket/large") == table
    for name in names(files, "bucket/large"):
        (tmp_path / name).write_bytes(files.open_input_file(f"bucket/large/{name}").read())
    assert blockd.read_checkpoint(tmp_path) == table


def test_stored_values_are_checkpointed_verified_and_restored(files, store):
    store.put("array", np.arange(100_000))
    assert store.checkpoint("array", "s3://bucket/array") == "s3://bucket/array"
    verified = subprocess.check_output([BLOCKCTL, "verify", "s3://bucket/array"], text=True)
    assert verified.startswith("intact: array")
    store.restore("s3://bucket/array", "again")
    assert np.array_equal(store.get("again"), np.arange(100_000))


def test_existing_prefix_is_refused_and_left_alone(files):
    blockd.write_checkpoint(TABLE, "s3://bucket/taken/inner")
    for path in ["s3://bucket/taken/inner", "s3://bucket/taken"]:
        with pytest.raises(blockd.Invalid, match="already exists"):
            blockd.write_checkpoint(TABLE.slice(1), path)
    blockd.write_checkpoint(TABLE.slice(1), "s3://bucket/taken/inn")
    assert blockd.read_checkpoint("s3://bucket/taken/inner") == TABLE


def test_failed_write_leaves_no_object_and_no_upload(server):
    files, data, _ = server
    noise = pa.record_batch({"noise": np.random.default_rng(2).integers(0, 2**63, 4_000_000)})

    def batches():
        yield from [noise] * 5
        raise RuntimeError("the source broke")

    stream = pa.RecordBatchReader.from_batches(noise.schema, batches())
    with pytest.raises(blockd.Error, match="the source broke"):
        blockd.write_checkpoint(stream, "s3://bucket/failed")
    assert names(files, "bucket/failed") == []
    assert not list((data / ".minio.sys" / "multipart").rglob("part.*"))


def test_write_that_is_interrupted_while_the_server_lags_leaves_no_upload(server):
    files, data, process = server
    noise = pa.record_batch({"noise": np.random.default_rng(3).integers(0, 2**63, 4_000_000)})

    def interrupt(_, frame):
        if frame.f_code is not batches.__code__:
            signal.setitimer(signal.ITIMER_REAL, 0)
            process.send_signal(signal.SIGCONT)
            raise KeyboardInterrupt

    def batches():
        while not list((data / ".minio.sys" / "multipart").rglob("part.*")):
            yield noise
        process.send_signal(signal.SIGSTOP)
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
        while True:
            yield noise

    stream = pa.RecordBatchReader.from_batches(noise.schema, batches())
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            blockd.write_checkpoint(stream, "s3://bucket/interrupted")
    finally:
        signal.signal(signal.SIGALRM, before)
    assert names(files, "bucket/interrupted") == []
    assert not list((data / ".minio.sys" / "multipart").rglob("part.*"))


def test_damaged_or_missing_part_is_corrupt(files):
    blockd.write_checkpoint(TABLE, "s3://bucket/damaged")
    part = "bucket/damaged/part-00000"
    content = bytearray(files.open_input_file(part).read())
    content[3] ^= 1
    with files.open_output_stream(part) as out:
        out.write(content)
    with pytest.raises(blockd.Corrupt, match="s3://bucket/damaged/part-00000"):
        blockd.read_checkpoint("s3://bucket/damaged")
    files.delete_file(part)
    with pytest.raises(blockd.Corrupt, match="part-00000: the file is missing"):
        blockd.read_checkpoint("s3://bucket/damaged")


def test_errors_name_their_cause(files, monkeypatch):
    with pytest.raises(blockd.NotFound, match="nothing there"):
        blockd.read_checkpoint("s3://bucket/absent")
    with pytest.raises(blockd.Error, match="NoSuchBucket"):
        blockd.write_checkpoint(TABLE, "s3://no-such-bucket/table")
    with pytest.raises(blockd.Invalid, match="s3://bucket/prefix"):
        blockd.write_checkpoint(TABLE, "s3://bucket")
    with pytest.raises(blockd.Invalid, match="gs:// paths are not supported"):
        blockd.write_checkpoint(TABLE, "gs://bucket/table")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-password")
    with pytest.raises(blockd.Error, match="AWS_SECRET_ACCESS_KEY"):
        blockd.read_checkpoint("s3://bucket/absent")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_reads_after_its_parent_has(files):
    blockd.write_checkpoint(TABLE, "s3://bucket/forked")
    if (child := os.fork()) == 0:
        try:
            os._exit(blockd.read_checkpoint("s3://bucket/forked") != TABLE)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
