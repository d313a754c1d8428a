import json
import tomllib

import pytest


@pytest.fixture
def save(weir):
    def write(name, content):
        path = weir.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def imported(weir, save):
    """The job that `host import` prints, as Python's own parser reads it."""
    return lambda name, content, *flags: tomllib.loads(weir.host("import", save(name, content), *flags).stdout)


def job(reader, writer, setting=None, **content):
    """Each end is a plugin's name and its parameters."""
    ends = {role: {"name": name, "parameter": own} for role, (name, own) in (("reader", reader), ("writer", writer))}
    return {"job": {"setting": setting or {}, "content": [{**ends, **content}]}}


def jdbc(mysql, database):
    return f"jdbc:mysql://127.0.0.1:{mysql.port}/{database}?useSSL=false"


def table(mysql, database, name, **more):
    return {"username": "root", "connection": [{"jdbcUrl": [jdbc(mysql, database)], "table": [name]}], **more}
