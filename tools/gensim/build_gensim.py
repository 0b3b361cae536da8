"""A build backend that makes a wheel of gensim from its source release, for pip to install.

gensim has no wheel for Python 3.14, and the C files in its source release came from a Cython too
old for it (gensim's issue 3634). So this has today's Cython make them again. Once gensim has a
wheel, delete this folder and depend on gensim by name.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "4.4.0"
SHA256 = "a3f5b626da5518e79a479140361c663089fe7998df8ba52d56e1ded71ac5bdf5"
PIP = sys.executable, "-m", "pip"
ONLY_GENSIM = "--no-deps", "--no-build-isolation"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Build the wheel in a folder, and return its name. pip calls this."""
    with tempfile.TemporaryDirectory() as scratch:
        source = _download(Path(scratch))
        _remove_generated_files(source)
        _leave_out_levenshtein(source)
        # setuptools reads this file of options, and then compiles on all cores.
        with (source / "setup.cfg").open("a") as options:
            options.write(f"\n[build_ext]\nparallel = {os.cpu_count()}\n")
        command = [*PIP, "wheel", *ONLY_GENSIM, "--wheel-dir", wheel_directory, str(source)]
        subprocess.run(command, check=True)
    [wheel] = Path(wheel_directory).glob("gensim-*.whl")
    return wheel.name


def _download(folder: Path) -> Path:
    """Fetch the release from pip's own index, check it, and return the unpacked folder."""
    wanted = folder / "requirements.txt"
    wanted.write_text(f"gensim=={VERSION} --hash=sha256:{SHA256}\n")
    command = [*PIP, "download", *ONLY_GENSIM, "--no-binary", "gensim", "--requirement", wanted]
    subprocess.run([*command, "--dest", folder], check=True)
    with tarfile.open(folder / f"gensim-{VERSION}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"gensim-{VERSION}"


def _remove_generated_files(source: Path) -> None:
    for generated in [*source.glob("gensim/**/*.c"), *source.glob("gensim/**/*.cpp")]:
        generated.unlink()


def _leave_out_levenshtein(source: Path) -> None:
    """Drop `LevenshteinSimilarityIndex`, whose Cython source the release lacks."""
    package = source / "gensim/similarities"
    (package / "fastss.pyx").touch()
    exports = package / "__init__.py"
    lines = exports.read_text().splitlines(keepends=True)
    exports.write_text("".join(line for line in lines if "levenshtein" not in line))
