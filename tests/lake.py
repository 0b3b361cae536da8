"""Files and folders as lakes and downloads have them, and what textray finds there."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from textray import console
from textray.corpus import chunks, planning
from textray.corpus.columns import SourceColumns
from textray.jobs import Reading
from textray.storage import paths


def table(*texts, **columns):
    return pa.table({"text": list(texts), "label": ["x"] * len(texts)} | columns)


def as_csv(*texts):
    return "".join(["text,label\n", *(f"{text},x\n" for text in texts)]).encode()


def as_parquet(content, **options):
    stream = io.BytesIO()
    pq.write_table(content, stream, **options)
    return stream.getvalue()


def as_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def as_tar(files, compression="gz", links=()):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
        for name, target in dict(links).items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(as_bytes(content))
            archive.addfile(member, io.BytesIO(as_bytes(content)))
    return stream.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def put(folder, files):
    for name, content in files.items():
        paths.write_file(folder / name, as_bytes(content))
    return folder


def plan(*data, scoring=False, documents=False):
    like = SourceColumns(documents=documents) if scoring else None
    return planning.plan(list(map(str, data)), Reading(), like, labelled=not scoring)


def records(*data, **options):
    found = plan(*data, **options)
    return [r for each in found for chunk in chunks.read(each) for r in chunk.records.to_pylist()]


def texts(*data, **options):
    return [" ".join(record["fields"]) for record in records(*data, **options)]


def texts_and_said(*data, **options):
    with console.stderr.capture() as said:
        found = texts(*data, **options)
    return found, said.get()


def scored(folder):
    return pq.read_table(sorted(folder.glob("*.parquet")), partitioning=None).to_pylist()
