"""Show what would be read. It runs in this process, on the first records of a large corpus."""

from textray.console import bar
from textray.corpus import chunks, sources
from textray.corpus.prepared import Prepared
from textray.corpus.survey import Input, Survey, Surveyor
from textray.jobs import InspectJob


def inspect(job: InspectJob) -> Survey:
    if prepared := Prepared.named_by(job.data):
        test = prepared.sources("test")
        found = [*prepared.sources("train"), *prepared.sources("validation"), *test]
    else:
        found = sources.plan(job.data, job.reading, labelled=None)
        test = sources.hold_out(found)
    pool = sources.without(found, test)
    files = [
        Input(source.name, source.table.format, source.text, source.label, held_out)
        for held_out, some in ((False, pool), (True, test))
        for source in some
    ]

    surveyor = Surveyor(job.quantizing)
    with bar("Reading") as progress:
        for chunk in (chunk for source in pool for chunk in chunks.read(source)):
            wanted = chunk.first(job.sample - surveyor.records)
            if len(wanted):
                surveyor.add(wanted)
            if len(wanted) < len(chunk):
                return surveyor.survey(files, complete=False)
            progress(0, f"{surveyor.records:,} records")
    return surveyor.survey(files, complete=True)
