"""Creating a data set's files: none replaces an existing one, and none is left half written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from plt_spark.errors import RunError, SettingsError


@contextmanager
def new_files(output: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a folder to write `names` in; they move to `output` if the block succeeds."""
    for name in names:
        if (output / name).exists():
            raise SettingsError(f"{output / name} exists; remove it or choose another folder")
    try:
        output.mkdir(parents=True, exist_ok=True)
        staging = TemporaryDirectory(prefix=".writing-", dir=output)
    except OSError as error:
        raise SettingsError(f"cannot write to folder {output}: {error.strerror}") from None
    try:
        with staging as folder:
            yield Path(folder)
            for name in names:
                Path(folder, name).rename(output / name)
    except OSError as error:
        raise RunError(f"cannot write the data set to {output}: {error.strerror}") from None
