"""Several files as one table: holding them to the same columns."""

from typing import Any

import pyarrow as pa

from tabmkit.io.names import listing, locate
from tabmkit.io.spelling import fold


def joined(batches: list[pa.Table]) -> pa.Table:
    """A column of whole numbers in one file and of fractions in another becomes the latter."""

    def stamps(batch: pa.Table) -> dict[int, Any]:
        return {
            at: kind for at, kind in enumerate(batch.schema.types) if pa.types.is_timestamp(kind)
        }

    # Arrow would choose the finest unit, but nanoseconds end in the year 2262.
    coarse = {at for batch in batches for at, kind in stamps(batch).items() if kind.unit != "ns"}

    def widened(batch: pa.Table) -> pa.Table:
        for at, kind in stamps(batch).items():
            if at in coarse and kind.unit == "ns":
                column = batch.column(at).cast(pa.timestamp("us", kind.tz), safe=False)
                batch = batch.set_column(at, batch.field(at).name, column)
        return batch

    tables = list(map(widened, batches))
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowInvalid as error:
        if tables[0].num_columns > 1:  # Arrow does not say which column it is.
            for at in range(tables[0].num_columns):
                joined([table.select([at]) for table in tables])
        raise ValueError(
            f"Column {tables[0].column_names[0]!r} has different types in these files, and one "
            f"cannot hold the other's values ({error}). Give it one type in all files."
        ) from None


class SameColumns:
    """Gives batches the first file's names and order, or refuses their file by name."""

    def __init__(self, first: pa.Table, label: str, kind: str) -> None:
        self.label, self.kind = label, kind
        self.types = dict.fromkeys(first.column_names, pa.null())

    def conform(self, batch: pa.Table, label: str, kind: str) -> pa.Table:
        if kind != self.kind:
            # The delimiter is evidence of the decimal mark, which must be one for all.
            raise ValueError(
                f"{label} is {kind}, but {self.label} is {self.kind}. Save all files "
                "in the same way."
            )
        names = list(self.types)
        columns = batch.select(self._positions(batch.column_names, label)).columns
        typed = [self._typed(*each, label) for each in zip(names, columns, strict=True)]
        return pa.table(typed, names)

    def _positions(self, names: list[str], label: str) -> list[int]:
        wanted, present = set(map(fold, self.types)), set(map(fold, names))
        lacking = [name for name in self.types if fold(name) not in present]
        extra = [name for name in names if fold(name) not in wanted]
        if lacking or extra or len(names) != len(self.types):
            differences = {"lacks": lacking, "adds": extra}
            found = [f"{how} {listing(some)}" for how, some in differences.items() if some]
            raise ValueError(
                f"{label} has other columns than {self.label}: it "
                f"{' and '.join(found) or 'repeats one'}. Correct the file, or leave it out."
            )
        return locate(list(self.types), names)

    def _typed(self, name: str, column: Any, label: str) -> Any:
        if column.null_count == len(column):
            return pa.nulls(len(column))  # Writers give an empty column any type they like.
        if column.type != self.types[name]:
            schemas = [pa.schema([(name, kind)]) for kind in (self.types[name], column.type)]
            try:
                self.types[name] = pa.unify_schemas(schemas, promote_options="permissive")[0].type
            except pa.ArrowException:
                raise ValueError(
                    f"Column {name!r} holds {column.type} in {label}, but {self.types[name]} "
                    "in the files before it. Give it one type in all files."
                ) from None
        return column
