"""Parquet files and Hub data sets, which both come as Arrow batches. Their rows are numbered from 1."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.errors import describe
from harness.tasks.formats.cells import Rows, blank
from harness.tasks.spec import HUB_PREFIX, DataSpec
from reports.errors import InputError

BATCH_ROWS = 2000
HUB_FORMS = "hub:NAME, hub:NAME:SPLIT or hub:NAME:CONFIG:SPLIT"


def read_parquet(path: Path, spec: DataSpec) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield from _rows(file.schema_arrow.names, file.iter_batches(BATCH_ROWS), {})
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Can't read {path} ({describe(error)}). It must be a whole Parquet file.") from error


def count_parquet(path: Path) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return int(pq.read_metadata(path).num_rows)
    except (pa.ArrowException, OSError):
        return 0  # `read_parquet` says what is wrong


def read_hub(source: str) -> Rows:
    import datasets

    parts = source.removeprefix(HUB_PREFIX).split(":")
    if len(parts) > 3 or not all(parts):
        raise InputError(f"Bad data set {source!r}. Write {HUB_FORMS}.")
    config = parts[1] if len(parts) == 3 else None
    split = parts[-1] if len(parts) > 1 else "train"
    try:
        data = datasets.load_dataset(parts[0], config, split=split)
    except Exception as error:  # datasets, the Hub's client and its HTTP library share no base class
        raise InputError(
            f"Can't get {source} ({describe(error)}). Check the connection and the name: {HUB_FORMS}."
        ) from error
    features = {column: getattr(feature, "feature", feature) for column, feature in data.features.items()}  # of a list
    classes = {
        column: {-1: "", **dict(enumerate(feature.names))}
        for column, feature in features.items()
        if isinstance(feature, datasets.ClassLabel)
    }
    yield from _rows(data.column_names, data.with_format("arrow").iter(BATCH_ROWS), classes)


def _rows(header: list[str], batches: Iterable[Any], classes: Mapping[str, Mapping[int, str]]) -> Rows:
    yield 0, header
    number = 0
    for batch in batches:
        columns = [_values(column, classes.get(name)) for name, column in zip(header, batch.columns, strict=True)]
        for cells in zip(*columns, strict=True):
            number += 1
            if not blank(cells):
                yield number, cells


def _values(column: Any, names: Mapping[int, str] | None) -> list[Any]:
    import pyarrow as pa

    if column.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())  # or 0.1 would be 0.10000000149011612
    values = column.to_pylist()
    return _named(values, names) if names else values


def _named(value: Any, names: Mapping[int, str]) -> Any:
    return [_named(item, names) for item in value] if isinstance(value, list) else names.get(value, value)
