import datetime

from funcnet.data.labels import Categories
from funcnet.data.sources import as_files, in_memory
from funcnet.data.tables.header import Expected
from funcnet.data.tables.inference import infer_column
from funcnet.data.tables.options import TableOptions
from funcnet.data.tables.table import read_table


def microseconds(time):
    return (time - datetime.datetime(1970, 1, 1)) / datetime.timedelta(microseconds=1)


def table_of(content, *expected, **options):
    content = content.encode() if isinstance(content, str) else content
    files = in_memory("table.csv", content) if isinstance(content, bytes) else as_files(content)
    return read_table(files, TableOptions(**options), Expected(expected))


def columns_of(content, *expected, **options):
    """Each column in its inferred type, as a list with None for no value."""

    def listed(values):
        if isinstance(values, Categories):
            return [None if code < 0 else values.names[code] for code in values.codes]
        return [None if value != value else value for value in values.tolist()]

    table = table_of(content, *expected, **options)
    return {name: listed(infer_column(table, name).values) for name in table.names}
