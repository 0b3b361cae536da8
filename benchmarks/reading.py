"""How fast one core reads a clean CSV file, beside Arrow's parser alone.

    python benchmarks/reading.py ag_news/train.csv.gz

The file is unpacked and repeated first. Each figure is the best of some runs, in CPU time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from textray.corpus import chunks, planning
from textray.jobs import Reading


def arrow_alone(path: Path) -> int:
    read = pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True)
    return sum(map(len, pyarrow.csv.open_csv(path, read, parse)))


def parsed(path: Path) -> int:
    [source] = planning.plan([str(path)], Reading())
    columns = chunks.columns_to_read(source)
    return sum(len(source.table.parse(chunk.block, columns)) for chunk in chunks.read(source))


def cleaned(path: Path) -> int:
    [source] = planning.plan([str(path)], Reading())
    return sum(len(chunk.records) for chunk in chunks.read(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()

    content = pa.input_stream(options.data).read()
    readers = {"pyarrow.csv": arrow_alone, "textray, parsed": parsed, "and cleaned": cleaned}
    rates = dict.fromkeys(readers, 0.0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        path.write_bytes(content * max(options.megabytes * 10**6 // len(content), 1))
        for _ in range(options.runs):
            for name, reader in readers.items():
                began = time.process_time()
                rows = reader(path)
                rates[name] = max(rates[name], rows / (time.process_time() - began))
    for name, rate in rates.items():
        print(f"{name:16} {rate:11,.0f} rows/s  {rate / rates['pyarrow.csv']:.2f}")


if __name__ == "__main__":
    main()
