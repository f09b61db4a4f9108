"""The 22 queries of TPC-H. Their text comes from the tpchgen crate."""

import json
import re
import subprocess
import sys
from pathlib import Path

import blockd
from blockd.spark import persist

# The specification's values for validation, but for the last of Q18, which suits a small scale.
PARAMETERS = """90
15,BRASS,EUROPE
BUILDING,1995-03-15
1993-07-01
ASIA,1994-01-01
1994-01-01,0.06,24
FRANCE,GERMANY
BRAZIL,AMERICA,ECONOMY ANODIZED STEEL
green
1993-10-01
GERMANY,0.0001
MAIL,SHIP,1994-01-01
special,requests
1995-09-01
1996-01-01
Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9
Brand#23,MED BOX
250
Brand#12,Brand#23,Brand#34,1,10,20
forest,1994-01-01,CANADA
SAUDI ARABIA
13,31,23,29,30,18,17"""


def queries():
    packages = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"]))
    crate = next(one for one in packages["packages"] if one["name"] == "tpchgen")
    source = Path(crate["manifest_path"]).with_name("src") / "q_and_a" / "queries.rs"
    texts = re.findall(r'pub const Q\d+: &str = r#"(.*?)"#', source.read_text(), re.DOTALL)
    for text, line in zip(texts, PARAMETERS.splitlines(), strict=True):
        for number, value in reversed(list(enumerate(line.split(","), 1))):
            text = text.replace(f":{number}", value)
        text = text.replace(":s", "").replace("day (3)", "day")
        text = re.sub(r"create view (.*?) as(.*?);", r"with \1 as (\2)", text, flags=re.DOTALL)
        yield text.split(";")[0]


def test_every_query_gives_the_same_rows_over_persisted_tables(application, tmp_path):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "--scale-factor=0.05"], cwd=tmp_path, check=True)
    with blockd.serve() as store, application(store.socket) as spark:
        tables = {path.stem: spark.read.parquet(str(path)) for path in tmp_path.glob("*.parquet")}

        def answers(keep):
            for name, table in tables.items():
                keep(name, table).createOrReplaceTempView(name)
            return [spark.sql(query).collect() for query in queries()]

        expected = answers(lambda _, table: table)
        assert len(expected) == 22 and all(expected)
        levels = {"orders": "MEMORY_ONLY_SER", "customer": "DISK_ONLY", "part": "OFF_HEAP"}
        found = answers(lambda name, table: persist(table, levels.get(name, "MEMORY_AND_DISK")))
        assert [n + 1 for n in range(22) if sorted(found[n]) != sorted(expected[n])] == []
        assert store.stats().datasets == 8
