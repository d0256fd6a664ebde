"""Past each stated limit the command refuses, under a cap on its memory and its time."""

import gzip
import resource
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from funcnet.util import limits

LINES = gzip.compress(b"a,b\n" + (b"a" * 4000 + b",b\n") * 4200, 9)


def repeated_gzip(member):
    Path("data").write_bytes(member * 200)  # over 3 GB


def zipped(name):
    with zipfile.ZipFile("data", "w", zipfile.ZIP_DEFLATED) as archive, archive.open(name, "w") as member:
        for _ in range(1 + (limits.UNPACKED_BYTES >> 24)):
            member.write(bytes(1 << 24))


def parquet():
    with pyarrow.parquet.ParquetWriter(
        "data", (part := pa.table({"b": pa.nulls(1 << 25, pa.int8())})).schema
    ) as writer:
        for _ in range(17):
            writer.write_table(part, 1 << 25)


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    Path("data/a").mkdir(parents=True)
    Path("data/a/1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b""))


def config(text):
    return lambda: Path("c.yaml").write_text(text)


def ids():
    with Path("data").open("wb") as file:
        np.savez(file, x=np.arange(40).reshape(20, 2) * 50_000_000, y=np.arange(20) % 2)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TABLE = "task=table data.train=data data.target=b"
CASES = {
    "config size": (config("# " + "a" * limits.CONFIG_BYTES), "c.yaml", "too large for a config"),
    "nesting": (config("model: " + "[" * 99 + "]" * 99), "c.yaml", "nested 64 deep"),
    "aliases": (config(ALIASES), "c.yaml", "50,000 values"),
    "stack": (
        list,
        "model=[embedding,transformer] model.transformer.layers=2000000000",
        "1,000 in one stack",
    ),
    "line": (
        lambda: Path("data").write_bytes(b"a " * 2**25 + b"b"),
        "task=seq2seq data.train=data",
        "line 1: a line may have",
    ),
    "gzip": (lambda: repeated_gzip(LINES), TABLE, "unpacks to more than"),
    "xlsx": (lambda: zipped("xl/workbook.xml"), TABLE, "unpacks to more than"),
    "npz": (lambda: zipped("x.npy"), "task=arrays data.train=data", "unpacks to more than"),
    "parquet": (parquet, TABLE, "unpacks to more than"),
    "pixels": (png, "task=image_classification data.train=data", "178956970 pixels"),
    "vocabulary": (ids, "task=arrays data.train=data model=[embedding]", "Training this model needs"),
    "model": (list, "model.gru.size=30000", "Training this model needs"),
    "step": (
        list,
        "training.batch_size=256 training.sequence_length=1024 model.gru.size=2048",
        "A step needs",
    ),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on a process's data")
@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_quickly_in_little_memory(case, book):
    make, arguments, message = CASES[case]
    make()
    with subprocess.Popen(
        [sys.executable, "-m", "funcnet", "train", *arguments.split()], stderr=subprocess.PIPE, text=True
    ) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (2 << 30,) * 2)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (30,) * 2)
        said = process.stderr.read()
    assert (process.returncode, said.count("error:")) == (2, 1) and message in said, said
    assert not list(Path().glob("runs/*"))
