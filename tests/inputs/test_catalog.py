from dataclasses import astuple

import pytest

from kubeplace.models.node import Taint
from kubeplace.optimizer.inputs import read_catalog
from tests.inputs.objects import GI, refusal

CLEAN = "name,cpu,memory,price,spotPrice\nsmall,1.5,8Gi,0.096,\nlarge,64,1024Gi,1.536,0.5\n"
FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf and empty rows": CLEAN.replace("\n", "\r\n,,,,\r\n\r\n"),
    "a title": f"sep=,\nPrices, January\n\n{CLEAN}",
    "headers": CLEAN.replace(
        "name,cpu,memory,price,spotP", " Name , vCPU,MEMORY,Price ($/h),Spot p"
    ),
    "currency": CLEAN.replace("0.096,", "$0.096,N/A").replace("1.536", "1.536 USD/hr"),
    "spelt-out units": CLEAN.replace("8Gi", "8 GiB").replace("1024Gi", '"1,024 GiB"'),
    "a unit in the header": CLEAN.replace("Gi", "").replace("memory", "Memory (GiB)"),
    "bytes": CLEAN.replace("8Gi", str(8 * GI)),
    "a column of notes": "".join(f"notes,{line}\n" for line in CLEAN.splitlines()),
    "pasted twice": CLEAN + CLEAN,
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "prices.csv").write_bytes(text.encode(encoding))
        return read_catalog(tmp_path / "prices.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_everyday_forms(read, form, encoding):
    assert [astuple(row)[:5] for row in read(FORMS[form], encoding).values()] == [
        ("small", {"cpu": 1500, "memory": 8 * GI, "pods": 110}, 0.096, None, "amd64"),
        ("large", {"cpu": 64000, "memory": 1024 * GI, "pods": 110}, 1.536, 0.5, "amd64"),
    ]


def test_optional_columns(read):
    (row,) = read(
        "name,price,arch,pods,nvidia.com/gpu,labels,taints,attachLimit\n"
        'g,1,aarch64,8,2,"pool=gpu, disk=ssd",gpu=yes:NoSchedule slow:PreferNoSchedule,25\n'
    ).values()
    assert (row.arch, row.attach_limit) == ("arm64", 25)
    assert row.allocatable == {"pods": 8, "nvidia.com/gpu": 2}
    assert row.labels == {"pool": "gpu", "disk": "ssd"}
    assert row.taints == (Taint("gpu", "yes", "NoSchedule"), Taint("slow", "", "PreferNoSchedule"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8Gi", "16", 'line 2 ("small"): memory: "16" would be 16 bytes. Add its unit'),
        ("8Gi", "8 GB", 'Write "8Gi" (binary) or "8G" (decimal)'),
        ("1.536", '"1,536"', 'is ambiguous. Write "1536" or "1.5360"'),
        ("1.536,0.5", "1,536,0,5", "has 7 cells, but the header has 5"),
        ("0.096", "-0.096", "is not a price"),
        ("0.096", "", 'price: "" gives no value'),
        ("1.536,0.5", "$1.536,€0.5", "Use one currency"),
        ("large", "small", 'lines 2 and 3 describe "small" differently'),
        ("spotPrice", "spotPrise", 'Did you mean "spotPrice"?'),
        ("spotPrice", "GPUs", 'Did you mean "nvidia.com/gpu"?'),
        ("spotPrice", "Price", "two columns give price"),
        (",price", ",price (USD/month)", "prices must be for an hour"),
        (",price", ",cost", "no header with the columns name and price"),
        pytest.param("spotPrice", "x," * 200, "or 200 columns", id="too wide"),
        pytest.param("large", "#\n" * 100_000, "limit of 100,000 lines", id="too long"),
        ("0.096,", '0.096,"', "a quotation mark is never closed"),
    ],
)
def test_refusals(read, old, new, message):
    assert message in refusal(read, CLEAN.replace(old, new))


def test_the_real_catalog(data):
    catalog = read_catalog(data / "catalogs" / "aws-us-east-1.csv")
    row = catalog["m6i.xlarge"]
    assert (len(catalog), row.price, row.allocatable["memory"]) == (1345, 0.192, 14162 << 20)
