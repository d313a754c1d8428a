"""Tables with a column of every MySQL type, their rows, and changes to them. All of it is SQL text."""

import re
from typing import Any, NamedTuple

from tests.support.services import MySQL


class Column(NamedTuple):
    """A definition with three literals: an everyday value, and one at or near each end of the type's range."""

    definition: str
    ordinary: str
    low: str
    high: str


def integer(definition: str, bits: int) -> Column:
    if "UNSIGNED" in definition or "ZEROFILL" in definition:
        return Column(definition, "42", "0", str(2**bits - 1))
    return Column(definition, "42", str(-(2 ** (bits - 1))), str(2 ** (bits - 1) - 1))


def decimal(precision: int, scale: int, ordinary: str) -> Column:
    largest = ("9" * (precision - scale) or "0") + ("." + "9" * scale if scale else "")
    return Column(f"DECIMAL({precision},{scale})", ordinary, f"-{largest}", largest)


def temporal(name: str, digits: int, ordinary: str, low: str, high: str) -> Column:
    def fraction(figures: str) -> str:
        return f".{figures[:digits]}" if digits else ""

    # TIME's range ends on a whole second.
    last = "" if name == "TIME" else fraction("999999")
    return Column(f"{name}({digits})", f"'{ordinary}{fraction('123456')}'", f"'{low}'", f"'{high}{last}'")


def text(definition: str, high: str = r"'é漢😀 \"q\" \\ / \n\t\0 '") -> Column:
    return Column(definition, "'hello'", "''", high)


def binary(definition: str) -> Column:
    return Column(definition, "'abc'", "''", "x'00FF10FE80'")


def spatial(definition: str, ordinary: str, low: str, high: str, srid: int = 3857) -> Column:
    """Only the high value has a spatial reference system."""
    return Column(
        definition, f"ST_GeomFromText('{ordinary}')", f"ST_GeomFromText('{low}')", f"ST_GeomFromText('{high}', {srid})"
    )


INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
TEMPORAL_VALUES = {
    "DATETIME": ("2024-02-29 12:34:56", "1000-01-01 00:00:00", "9999-12-31 23:59:59"),
    "TIMESTAMP": ("2024-02-29 12:34:56", "1970-01-01 00:00:01", "2038-01-19 03:14:07"),
    "TIME": ("12:34:56", "-838:59:59", "838:59:59"),
}
SQUARE = "(0 0,4 0,4 4,0 4,0 0)"
HOLE = "(1 1,2 1,2 2,1 1)"

# Each is named c_NAME in the table.
COLUMNS = {
    **{name: integer(name.upper(), bits) for name, bits in INTEGER_BITS.items()},
    **{f"{name}_unsigned": integer(f"{name.upper()} UNSIGNED", bits) for name, bits in INTEGER_BITS.items()},
    "int_zerofill": integer("INT(6) ZEROFILL", 32),
    "bigint_zerofill": integer("BIGINT ZEROFILL", 64),
    "boolean": Column("BOOLEAN", "TRUE", "FALSE", "127"),
    "tinyint_1": Column("TINYINT(1)", "1", "-128", "127"),
    "bit_1": Column("BIT(1)", "1", "0", "1"),
    "bit_12": Column("BIT(12)", "b'101000000011'", "0", "4095"),
    "bit_64": Column("BIT(64)", "x'0102030405060708'", "0", "x'FFFFFFFFFFFFFFFF'"),
    "float": Column("FLOAT", "1.1", "-1.17549435e-38", "3.4028234e38"),
    "float_7_2": Column("FLOAT(7,2)", "123.45", "-99999.99", "99999.99"),
    "double": Column("DOUBLE", "3.141592653589793", "-2.2250738585072014e-308", "1.7976931348623157e308"),
    "decimal_10_0": decimal(10, 0, "128"),
    "decimal_5_5": decimal(5, 5, "0"),
    "decimal_12_2": decimal(12, 2, "1234.50"),
    "decimal_38_10": decimal(38, 10, "-0.0000000128"),
    "decimal_65_0": decimal(65, 0, "-1"),
    "decimal_65_30": decimal(65, 30, "1.5"),
    "date": Column("DATE", "'2024-02-29'", "'1000-01-01'", "'9999-12-31'"),
    **{
        f"{name.lower()}_{digits}": temporal(name, digits, *values)
        for name, values in TEMPORAL_VALUES.items()
        for digits in (0, 3, 6)
    },
    "datetime_near_epoch": Column(
        "DATETIME(6)", "'1970-01-01 00:00:00'", "'1969-12-31 23:59:59.999999'", "'1970-01-01 00:00:00.000001'"
    ),
    "timestamp_round": Column(
        "TIMESTAMP(6)", "'2024-02-29 12:34:56.120'", "'2024-02-29 00:00:00'", "'2024-02-29 12:34:56.000100'"
    ),
    "time_near_zero": Column("TIME(6)", "'00:00:00'", "'-00:00:00.000001'", "'-01:02:03.5'"),
    "year": Column("YEAR", "2024", "1901", "2155"),
    "char": text("CHAR(20)"),
    "varchar": text("VARCHAR(300)"),
    **{name: text(name.upper()) for name in ("tinytext", "text", "mediumtext", "longtext")},
    "varchar_bin": text("VARCHAR(20) COLLATE utf8mb4_bin"),
    "ascii": text("VARCHAR(20) CHARACTER SET ascii", "'~!'"),
    "latin1": text("VARCHAR(20) CHARACTER SET latin1", "'café €'"),
    "utf8mb3": text("VARCHAR(20) CHARACTER SET utf8mb3", "'é漢'"),
    "utf16": text("VARCHAR(20) CHARACTER SET utf16", "'é漢😀'"),
    "gbk": text("TEXT CHARACTER SET gbk", "'汉字'"),
    "binary": binary("BINARY(8)"),
    "varbinary": binary("VARBINARY(20)"),
    **{name: binary(name.upper()) for name in ("tinyblob", "blob", "mediumblob", "longblob")},
    "enum": Column("ENUM('small','medium','x,large')", "'medium'", "'small'", "'x,large'"),
    "set": Column("SET('a','b','c')", "'a,c'", "''", "'a,b,c'"),
    "json": Column(
        "JSON",
        """'{"b": [1, 2.5, true, null], "a": "x"}'""",
        "'null'",
        r"""'{"text": "é😀\\"\\n", "big": 18446744073709551615, "far": 1e100, "whole": 1.0, "empty": [{}, []]}'""",
    ),
    "geometry": spatial("GEOMETRY", "LINESTRING(0 0,1 1)", "GEOMETRYCOLLECTION EMPTY", "POINT(1 2)"),
    "point": spatial("POINT", "POINT(1.5 -2)", "POINT(0 0)", "POINT(48.85 2.35)", srid=4326),
    "linestring": spatial("LINESTRING", "LINESTRING(0 0,1 1,2 4)", "LINESTRING(0 0,0 0)", "LINESTRING(-1 -1,1 1)"),
    "polygon": spatial("POLYGON", f"POLYGON({SQUARE})", f"POLYGON({HOLE})", f"POLYGON({SQUARE},{HOLE})"),
    "multipoint": spatial("MULTIPOINT", "MULTIPOINT(0 0,1 1)", "MULTIPOINT(0 0)", "MULTIPOINT(1 2,3 4,5 6)"),
    "multilinestring": spatial(
        "MULTILINESTRING",
        "MULTILINESTRING((0 0,1 1),(2 2,3 3))",
        "MULTILINESTRING((0 0,1 1))",
        f"MULTILINESTRING({SQUARE})",
    ),
    "multipolygon": spatial(
        "MULTIPOLYGON", f"MULTIPOLYGON(({SQUARE}))", f"MULTIPOLYGON(({HOLE}))", f"MULTIPOLYGON(({SQUARE},{HOLE}))"
    ),
    "geometrycollection": spatial(
        "GEOMETRYCOLLECTION",
        "GEOMETRYCOLLECTION(POINT(1 1),LINESTRING(0 0,1 1))",
        "GEOMETRYCOLLECTION EMPTY",
        f"GEOMETRYCOLLECTION(POLYGON({SQUARE}))",
    ),
    "required_int": integer("INT NOT NULL", 32),
    "required_varchar": text("VARCHAR(20) NOT NULL"),
    "required_default_int": integer("INT NOT NULL DEFAULT 7", 32),
    "required_default_varchar": text("VARCHAR(20) NOT NULL DEFAULT 'none'"),
    "default_int": integer("INT DEFAULT 7", 32),
    "default_varchar": text("VARCHAR(20) DEFAULT 'none'"),
    "default_boolean": Column("BOOLEAN DEFAULT TRUE", "TRUE", "FALSE", "TRUE"),
    "default_double": Column("DOUBLE DEFAULT 0.5", "1", "-1e-5", "1e7"),
    "default_decimal": Column("DECIMAL(6,2) DEFAULT 1.50", "2.25", "-9999.99", "9999.99"),
    "default_date": Column("DATE DEFAULT '2020-01-02'", "'2024-02-29'", "'1969-12-31'", "'1970-01-01'"),
    "default_enum": Column("ENUM('on','off') DEFAULT 'off'", "'on'", "'on'", "'off'"),
    **{
        f"default_now_{name.lower()}": Column(
            f"{name} DEFAULT CURRENT_TIMESTAMP", *(f"'{value}'" for value in TEMPORAL_VALUES[name])
        )
        for name in ("DATETIME", "TIMESTAMP")
    },
}

ORDINARY = [column.ordinary for column in COLUMNS.values()]
LOW = [column.low for column in COLUMNS.values()]
HIGH = [column.high for column in COLUMNS.values()]
NULLS = [column.ordinary if "NOT NULL" in column.definition else "NULL" for column in COLUMNS.values()]


def insert_all_types(first_id: int) -> str:
    rows = (f"({key}, {', '.join(row)})" for key, row in enumerate((ORDINARY, LOW, HIGH, NULLS), first_id))
    return f"INSERT INTO all_types VALUES {', '.join(rows)}"


def update_all_types(key: int, row: list[str]) -> str:
    assignments = (f"c_{name} = {value}" for name, value in zip(COLUMNS, row, strict=True))
    return f"UPDATE all_types SET {', '.join(assignments)} WHERE id = {key}"


def insert_zero_dates(key: int) -> str:
    return f"INSERT INTO zero_dates VALUES ({key}, 0, 0, 0, 0, 0, 0, 0, 0)"


TABLES = {
    "all_types": "id INT PRIMARY KEY, "
    + ", ".join(f"c_{name} {column.definition}" for name, column in COLUMNS.items()),
    "keyless": "n INT, label VARCHAR(20)",
    "zero_dates": "id INT PRIMARY KEY, c_date DATE, c_datetime DATETIME, c_timestamp TIMESTAMP NULL, c_year YEAR, "
    "required_date DATE NOT NULL, required_datetime DATETIME NOT NULL, required_timestamp TIMESTAMP NOT NULL, "
    "required_year YEAR NOT NULL",
}
ROWS = [insert_all_types(1), "INSERT INTO keyless VALUES (1, 'one'), (2, NULL)", insert_zero_dates(1)]
# Ids 11 to 14 repeat ids 1 to 4, so that values from the log can be compared with those of a copy.
CHANGES = [
    insert_all_types(11),
    "UPDATE all_types SET c_int = 43 WHERE id = 1",
    update_all_types(4, HIGH),
    update_all_types(2, NULLS),
    "UPDATE all_types SET id = 21 WHERE id = 11",
    "DELETE FROM all_types WHERE id = 3",
    "INSERT INTO keyless VALUES (3, 'three')",
    "UPDATE keyless SET label = 'two' WHERE n = 2",
    "DELETE FROM keyless WHERE n = 1",
    insert_zero_dates(2),
    "UPDATE zero_dates SET c_date = '2024-02-29', required_date = '2024-02-29' WHERE id = 1",
    "DELETE FROM zero_dates WHERE id = 2",
]


def execute(mysql: MySQL, database: str, statements: list[str]) -> None:
    """Each is a transaction of its own, in UTC and with zero dates allowed."""
    mysql.sql(";".join([f"USE {database}", "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES'", *statements]))


def create(mysql: MySQL, database: str) -> None:
    """Creates the tables in an existing database, with their first rows."""
    execute(mysql, database, [*(f"CREATE TABLE {name} ({columns})" for name, columns in TABLES.items()), *ROWS])


def change(mysql: MySQL, database: str) -> None:
    execute(mysql, database, CHANGES)


def column_types(mysql: MySQL, database: str, table: str) -> dict[str, str]:
    """As SHOW COLUMNS spells them."""
    return {row[0]: row[1] for row in mysql.sql(f"SHOW COLUMNS FROM {database}.{table}")}


def weir_type(column_type: str) -> str:
    """The name of the type that a job would declare for it."""
    name = re.split("[( ]", column_type)[0]
    if name in INTEGER_BITS:
        return f"{'u' if 'unsigned' in column_type else ''}int{32 if name == 'mediumint' else INTEGER_BITS[name]}"
    if name in ("decimal", "date", "datetime", "timestamp", "json"):
        return column_type
    if name.endswith(("char", "text", "enum", "set")):
        return "text"
    others = {"bit": "uint64", "year": "int16", "float": "float32", "double": "float64", "time": "duration"}
    return others.get(name, "bytes")


def differing_values(mysql: MySQL, original: str, copy: str, table: str) -> dict[tuple[int, str], Any]:
    """By id and column, the values in the database `copy` that are wrong, whatever types its columns have."""
    forms = {
        "text": "CAST(CONVERT({} USING utf8mb4) AS BINARY)",
        "bytes": "CAST({} AS BINARY)",
        # As a double, the largest float's shortest digits are out of its range.
        "float32": "CAST(LEAST({}, 3.4028234e38) AS FLOAT)",
        "uint64": "{} + 0",
    }
    types = column_types(mysql, original, table)
    assert column_types(mysql, copy, table).keys() == types.keys()
    ids = [mysql.sql(f"SELECT id FROM {database}.{table} ORDER BY id") for database in (original, copy)]
    assert ids[0] == ids[1], f"the ids differ: {ids}"
    comparisons = []
    for name, column_type in types.items():
        form = forms.get(weir_type(column_type), "{}")
        comparisons.append(f"{form.format(f'a.{name}')} <=> {form.format(f'b.{name}')}, b.{name}")
    tables = f"{original}.{table} a JOIN {copy}.{table} b USING (id)"
    rows = mysql.sql(f"SET time_zone = '+00:00'; SELECT id, {', '.join(comparisons)} FROM {tables}")
    return {
        (row[0], name): value
        for row in rows
        for name, is_equal, value in zip(types, row[1::2], row[2::2], strict=True)
        if not is_equal
    }
