import pytest

from reports.errors import InputError
from reports.server_scores import read_server_scores


@pytest.fixture
def read(tmp_path):
    def scores(text):
        (tmp_path / "scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [(line.method, line.target, line.scores) for line in read_server_scores(tmp_path / "scores.csv")]

    return scores


@pytest.mark.parametrize(
    "text",
    [
        "method,target,MRPC,STS-B\npkd,2,8.89E+01,85.8\n",
        "\ufeffMethod;Target;mrpc;stsb\r\n\r\nPKD;2x;88,9;85,8\r\n;;;\r\n",
        "Scores by method and target\n\nSTS-B\tmethod\ttarget\tMRPC\t\n87.1/85.8\tpkd\t2.0\t88.9 / 84.8\t\n",
        'method, target, MRPC, STS-B, RTE\n"pkd",2,"88,9",85.8%,-\n',
    ],
)
def test_a_file_reads_as_people_save_it(read, text):
    assert read(text) == [("pkd", 2, {"MRPC": 88.9, "STS-B": 85.8})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pkd,2,88.9", "no line names the columns"),
        ("method,target,MNLI\npkd,2,80", "unknown column 'MNLI'"),
        ("method,target,RTE,rte\npkd,2,80,81", "twice"),
        ("method,target,RTE\npkd,2,66,4", "line 2 has a value under no column"),
        ("method,target,RTE\npkd,2,0.664", "in percent"),
        ("title\nmethod,target,RTE\n\npkd,2,664", "line 4: the RTE score '664'"),
        ("method,target,RTE\npkd,2,66/67", "not a number"),
        ("method,target,MRPC\npkd,2,n/a", "score 'n/a' is not"),
        ("method,target,RTE\n", "no scores"),
        ("method,target,RTE\npkd,2,66".encode("utf-16"), "UTF-8"),
        pytest.param("x" * 2**21, "over 1 MB", id="large"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
