"""What Parquet's nested and rarer types become, and how `sql` reaches into them."""

import json
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.files import PRINT, files

PLACE = pa.struct([pa.field("city", pa.string()), pa.field("geo", pa.struct([pa.field("zip", pa.int32(), False)]))])
TABLE = pa.table(
    {
        "id": [1, 2],
        "home": pa.array([{"city": "Köln", "geo": {"zip": 50667}}, None], PLACE),
        "tags": [["a", "b"], []],
        "counts": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
    }
)


def query(weir, text, code=0):
    pq.write_table(TABLE, weir.folder / "t.parquet")
    job = weir.job(source=files("t.parquet"), transform={"connector": "sql", "query": text}, sink=PRINT)
    return weir.run(job, "--fresh", code=code)


def test_sql_reaches_fields_items_and_entries(weir):
    values = {
        "input.home.geo.zip": [50667, None],
        "home['city']": ["Köln", None],
        "tags[2]": ["b", None],
        "tags[id - 1]": [None, None],
        "counts['k']": [1, None],
        "cardinality(tags)": [2, 0],
        "CAST(tags AS STRING)": ['["a","b"]', "[]"],
        "json_value(home, '$.geo.zip')": ["50667", None],
    }
    listed = ", ".join(f"{value} AS c{place}" for place, value in enumerate(values))
    rows = query(weir, f"SELECT {listed} FROM input").rows
    assert dict(zip(values, map(list, zip(*(row.values() for row in rows), strict=True)), strict=True)) == values
    grouped = "SELECT home.city, count(*) AS n FROM input WHERE home.geo.zip > 0 GROUP BY home.city"
    assert [(row["city"], row["n"]) for row in query(weir, grouped).rows] == [("Köln", 1)]
    assert "no field town, only city, geo" in query(weir, "SELECT home.town FROM input", code=2).stderr


def test_files_may_lack_fields_that_others_have(weir):
    (weir.folder / "t").mkdir()
    for number, home in enumerate([{"city": "a"}, {"zip": 1, "city": "b"}, {"city": "c"}]):
        pq.write_table(pa.table({"homes": [[home]]}), weir.folder / f"t/{number}.parquet")
    homes = [row["homes"][0] for row in weir.run(weir.job(source=files("t"), sink=PRINT)).rows]
    assert sorted((home["city"], home["zip"]) for home in homes) == [("a", None), ("b", 1), ("c", None)]


def test_corrections_hold_at_any_depth(weir):
    # Spark's old calendar counts these as 0001-01-01.
    day, moment = pa.array([-719_164], pa.date32()), pa.array([-719_164 * 86_400_000_000], pa.timestamp("us"))
    far, half = pa.array([datetime(9999, 12, 31)]), pa.array([1.5]).cast(pa.float16())
    columns = {"day": day, "moment": moment, "far": far, "half": half}
    inner = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays(columns.values(), list(columns)))
    notes = {
        "org.apache.spark.version": "3.5.1",
        "org.apache.spark.legacyDateTime": "",
        "org.apache.spark.legacyINT96": "",
    }
    notes["org.apache.spark.timeZone"] = "GMT+8"
    table = pa.table({**columns, "inner": inner}, metadata=notes)
    pq.write_table(table, weir.folder / "t.parquet", use_deprecated_int96_timestamps=True)
    weir.run(weir.job(source=files("t.parquet"), sink=files("out")))
    expected = {"day": date(1, 1, 1), "moment": datetime(1, 1, 1), "far": datetime(9999, 12, 31), "half": 1.5}
    assert pq.read_table(weir.folder / "out/t").to_pylist() == [{**expected, "inner": [expected]}]


class Wkb(pa.ExtensionType):
    """pyarrow writes it as GEOMETRY."""

    def __init__(self):
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps({"crs": "OGC:CRS84"}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


def test_check_names_a_type_that_is_not_kept(weir):
    point = pa.array([bytes.fromhex("0101000000" + "00" * 16)])
    pq.write_table(pa.table({"place": pa.ExtensionArray.from_storage(Wkb(), point)}), weir.folder / "t.parquet")
    result = weir.host("check", weir.job(source=files("t.parquet"), sink=files("out")))
    assert "place holds GEOMETRY" in result.stderr
