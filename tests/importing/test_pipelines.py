"""The YAML pipelines of Flink CDC."""

import json

import pytest

from tests.support.lakes import iceberg_table

SOURCE = "source:\n  type: mysql\n  hostname: 127.0.0.1\n  port: {port}\n  username: root\n  tables: {tables}\n"
NOWHERE = SOURCE.format(port=1, tables="a.t") + "  password: hunter2\nsink:\n  type: values\n"


def test_changes_reach_kafka_in_flink_cdcs_own_shape(weir, save, mysql, kafka, src):
    for name in ("t_1", "t_22", "t_x"):
        mysql.sql(f"CREATE TABLE {src}.{name} (id INT PRIMARY KEY, day DATE, note TEXT)")
    mysql.sql(f"INSERT INTO {src}.t_1 VALUES (1, '2024-02-29', 'a'); INSERT INTO {src}.t_x VALUES (9, NULL, 'a')")
    rest = f"""
sink:
  type: kafka
  properties.bootstrap.servers: PLAINTEXT://{kafka.server}
transform:
  - source-table: {src}.t_1
    projection: id, `day`, __table_name__
    filter: id < 5
  - source-table: {src}.\\.*
    projection: \\*, UPPER(note) AS loud
route:
  - source-table: {src}.t_[0-9]+
    sink-table: {src}.new_<>
    replace-symbol: <>
"""
    file = save("job.yaml", SOURCE.format(port=mysql.port, tables=f"{src}.t_[0-9]+") + rest)
    weir.run(file, "--until-caught-up")
    mysql.sql(f"USE {src}; UPDATE t_1 SET day = NULL; DELETE FROM t_1; INSERT INTO t_1 VALUES (5, NULL, '')")
    mysql.sql(f"INSERT INTO {src}.t_22 VALUES (2, NULL, 'b')")
    weir.run(file, "--until-caught-up")

    first = {"id": 1, "day": "2024-02-29", "__table_name__": "t_1"}
    second, source = {**first, "day": None}, {"db": src, "table": "new_t_1"}
    assert [(json.loads(record.key), json.loads(record.value)) for record in kafka.read(f"{src}.new_t_1")] == [
        ({"TableId": f"{src}.new_t_1", "id": 1}, {"before": before, "after": after, "op": op, "source": source})
        for before, after, op in ((None, first, "c"), (first, second, "u"), (second, None, "d"))
    ]
    [other] = kafka.read(f"{src}.new_t_22")
    assert json.loads(other.value)["after"] == {"id": 2, "day": None, "note": "b", "loud": "B"}
    assert f"{src}.new_t_x" not in kafka.topics()


def test_shards_merge_into_one_table_of_the_lake(weir, save, mysql, src):
    for number in (1, 2):
        mysql.sql(f"USE {src}; CREATE TABLE t{number} (id INT PRIMARY KEY); INSERT INTO t{number} VALUES ({number})")
    rest = "sink:\n  type: iceberg\n  catalog.properties.type: hadoop\n  catalog.properties.warehouse: lake\n"
    rest += f"route:\n  - source-table: {src}.t\\.*\n    sink-table: all.t\n"
    weir.run(save("job.yml", SOURCE.format(port=mysql.port, tables=f"{src}.\\.*") + rest), "--until-caught-up")
    assert sorted(iceberg_table(weir.folder / "lake/all/t").scan().to_arrow()["id"].to_pylist()) == [1, 2]


def test_a_sink_without_a_type_is_refused(weir, save):
    job = save("job.yaml", SOURCE.format(port=1, tables="a.t") + "sink:\n  name: lake\n")
    assert "does not say which system its sink is" in weir.host("import", job, code=2).stderr


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("pipeline:\n  user-defined-function:\n  - name: f", "pipeline.user-defined-function: Weir has no equal"),
        ("pipeline:\n  schema.change.behavior: ignore", 'no equal of "ignore"'),
        ("transform:\n- source-table: a.t\n  converter-after-transform: SOFT_DELETE", "transform[1].converter-after"),
        ("route:\n- {source-table: a.t, sink-table: b.t}\n- {source-table: a.\\.*, sink-table: b.u}", "FIRST_MATCH"),
        ("\thunter2: [", "not valid YAML at line"),
    ],
)
def test_what_would_change_the_data_is_refused_by_name(weir, save, more, message):
    result = weir.host("import", save("job.yaml", NOWHERE + more), code=2)
    assert message in result.stderr and "hunter2" not in result.stderr


def test_each_row_gets_the_first_rule_whose_filter_it_passes(weir, save, mysql, src):
    mysql.sql(f"USE {src}; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (9)")
    rule = "  - source-table: {}\n    projection: id, '{}' AS kind\n    filter: {}\n".format
    head = SOURCE.format(port=mysql.port, tables=f"{src}.t") + "sink:\n  type: values\ntransform:\n"
    head += rule(f"{src}.t", "low", "id < 2")
    rows = weir.run(save("job.yaml", head + rule(f"{src}.t", "high", "id < 5")), "--until-caught-up").rows
    assert [(row["id"], row["kind"]) for row in rows] == [(1, "low"), (2, "high")]
    doubtful = save("other.yaml", head + rule(f"{src}.\\.*", "high", "id < 5"))
    assert "3.6 drops them" in weir.host("import", doubtful, code=2).stderr
