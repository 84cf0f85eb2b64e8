import json

import pytest

from mas_runtime import ManifestError
from tests.evals.lab import dataset, experiment, load

EXPECTED = [("a", ("Où est Zürich, la ville?",), ("Suisse",)), ("b", ('Say "hi"\nin digits',), ("1.50",))]
PLAIN = 'id,question,answer\na,"Où est Zürich, la ville?",Suisse\nb,"Say ""hi""\nin digits",1.50\n'
SEMICOLONS = (
    'ID;Question ;Ground truth;;\na;Où est Zürich, la ville?;Suisse;;\n;;;;\n\nb;"Say ""hi""\nin digits";1.50\n'
)
LINES = '{"id": "a", "query": "Où est Zürich, la ville?", "expected": "Suisse"}\n\n{"id": "b", "query": "Say \\"hi\\"\\nin digits", "expected": 1.50}'


def read(p, name, content, **settings):
    p.agent()
    (p.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    experiment(p, dataset={"path": name, **settings})
    return load(p)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", PLAIN),
        ("d.csv", PLAIN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("d.csv", PLAIN.encode("utf-16")),
        ("d.csv", PLAIN.encode("cp1252")),
        ("d.csv", "Question\nMarch, 2026\n\n" + PLAIN),
        ("d.csv", "sep=;\nOur quiz;;\n" + SEMICOLONS),
        ("d.txt", SEMICOLONS.replace(";", "\t")),
        ("d.csv", f"```csv\n{PLAIN}```\n"),
        ("d.jsonl", f"```json\n{LINES}\n```"),
        ("d.jsonl", LINES),
        ("d.jsonl", LINES.encode("utf-16")),
        ("d.json", f"[\n{LINES.replace('}', '},', 1)}]"),
    ],
)
def test_a_dataset_reads_the_same_however_it_was_saved(inside, name, content):
    assert [(item.id, item.turns, item.truths) for item in read(inside, name, content).items] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("d.csv", "Frage;Antwort\nx;y\n", "d.csv:1:1: error: no column holds the questions"),
        ("d.csv", "question,answer\nx,y\nOne, two,3\n", "d.csv:3:1: error: this row has 3 cells"),
        ("d.csv", 'question,answer\nx,"y\nz,w\n', "d.csv:2:1: error: a quote opens here"),
        ("d.csv", 'question,answer\n"a,1\nb,2\n"c,3\n', "d.csv:2:1: error: a quote opens here"),
        ("d.csv", "question,answer\n,y\n", "d.csv:2:1: error: the item '1' has an empty question"),
        ("d.csv", "id,question\n7,x\n7,y\n", "d.csv:3:1: error: the id '7' is taken by d.csv:2"),
        ("d.csv", "question,answer,Answer\nx,y,z\n", "two columns are called"),
        ("d.csv", "question,answer\n", "has no items"),
        ("d.jsonl", '{"question": "x"}\n{"question": \n', "d.jsonl:2:1: error: this is not JSON"),
        ("d.jsonl", '{"text": "x"}\n', "none of these holds a question: text"),
        ("d.jsonl", '{"question": "x", "answer": {"a": 1}}\n', "ground_truth must be text or a list"),
        ("d.xlsx", b"PK\3\4", "Save the sheet as CSV"),
    ],
)
def test_a_bad_dataset_is_refused_at_its_line(inside, name, content, said):
    with pytest.raises(ManifestError) as refusal:
        read(inside, name, content)
    assert said in str(refusal.value)


def test_columns_can_be_named(inside):
    content, columns = "Frage;Antwort\nWie viel?;3,5\nUnd?;1.234\n", {"query": "Frage", "ground_truth": "Antwort"}
    loaded = read(inside, "d.csv", content, columns=columns)
    assert [item.truths for item in loaded.items] == [("3.5", "3,5"), ("1.234",)]
    assert "d.csv:3:1: warning: the ground truth '1.234' is read the English way" in str(loaded.warnings[0])
    with pytest.raises(ManifestError, match="Did you mean 'Antwort'"):
        read(inside, "d.csv", content, columns=columns | {"ground_truth": "Antwrt"})


def test_one_column_of_questions_may_hold_commas(inside):
    loaded = read(inside, "d.csv", 'question\nOne, two?\n"Three, four?"\n')
    assert [item.turns for item in loaded.items] == [("One, two?",), ("Three, four?",)]
    assert "2 of 2 items have no ground truth" in str(loaded.warnings[0])


def test_a_cell_may_hold_a_long_document(inside):
    assert read(inside, "d.csv", f"question,answer\n{'x' * 200_000},1\n").items[0].turns == ("x" * 200_000,)


def test_quotes_inside_a_cell_stay(inside):
    content = 'question,answer\n"Hi" in French?,Salut\nA 5" nail?, "a, b" \n"Yes, sir" in French?,"Oui, monsieur"\n'
    loaded = read(inside, "d.csv", content)
    expected = [('"Hi" in French?', "Salut"), ('A 5" nail?', "a, b"), ('"Yes, sir" in French?', "Oui, monsieur")]
    assert [item.turns + item.truths for item in loaded.items] == expected


@pytest.mark.parametrize("header", ['question,answer,"notes\n(optional)"', 'question,"notes\n(optional)",answer'])
def test_a_heading_may_hold_a_line_break(inside, header):
    items = read(inside, "d.csv", f"Sums\n{header}\nq,1,1\n").items
    assert [(item.turns, item.truths, item.place.line) for item in items] == [(("q",), ("1",), 4)]


def test_ground_truths_as_spreadsheets_write_them(inside):
    cells = {'="007"': "007", "'-5": "-5", "1 500": "1500", "1'500.5": "1500.5", "1.000.000": "1000000", "0": "0"}
    loaded = read(inside, "d.csv", "question,Correct answer\n" + "".join(f"q,{cell}\n" for cell in cells))
    assert [item.truths[0] for item in loaded.items] == list(cells.values()) and not loaded.warnings


def test_a_ground_truth_that_is_likely_a_mistake_is_a_warning(inside):
    cells = ["#N/A", "=2+2", "1.00E+06", "05/03/2024", "A", "#DIV/0!", "5-Mar", "2024-03-05", "#1", "1.2.3"]
    warnings = read(inside, "d.csv", "question,answer\n" + "".join(f"q,{cell}\n" for cell in cells)).warnings
    assert [(each.place.line, "1 more" in each.cause) for each in warnings] == [
        (line, line in (2, 5)) for line in range(2, 7)
    ]


def test_json_values_are_text_as_typed(inside):
    lines = (
        '{"id": 0, "input": "q", "ideal": [0, 3.50, true]}\n{"prompt": "q", "expectations": {"ground_truth": false}}'
    )
    items = read(inside, "d.jsonl", lines).items
    assert [(item.id, item.truths) for item in items] == [("0", ("0", "3.50", "true")), ("2", ("false",))]


def test_a_worked_solution_gives_its_result(inside):
    line = json.dumps({"question": "How many?", "answer": "2 + 3 = 5\n5 * 4 = 20\n#### 20"})
    assert read(inside, "d.jsonl", line).items[0].truths == ("20",)


def test_a_dataset_may_name_a_file(inside):
    inside.write("data/d.csv", PLAIN)
    inside.write("data/d.yaml", "{apiVersion: lab/v1, kind: Dataset, metadata: {name: d}, spec: {path: d.csv}}")
    inside.agent()
    experiment(inside, "data/d.yaml")
    assert [item.id for item in load(inside).items] == ["a", "b"]


def test_filter_and_limit(inside):
    inside.agent()
    labels = [("x", ["hard"]), ("y", ["hard"]), ("x", []), ("x", ["new", "hard"]), ("x", ["hard"])]
    dataset(inside, *({"prompt": "q", "category": category, "tags": tags} for category, tags in labels))
    experiment(inside, dataset={"path": "items.yaml", "filter": {"category": "X", "tags": ["hard"]}, "limit": 2})
    assert [item.id for item in load(inside).items] == ["1", "4"]
    assert [item.id for item in load(inside, limit=3).items] == ["1", "4", "5"]
    for wanted, said in (({"tags": "herd"}, "Did you mean 'hard'"), ({"tag": "hard"}, "Did you mean 'tags'")):
        experiment(inside, dataset={"path": "items.yaml", "filter": wanted})
        with pytest.raises(ManifestError, match=said):
            load(inside)


def test_promptfoos_assertions_are_not_taken_for_answers(inside):
    cells = [
        "Paris",
        "contains: moon",
        "equals:4",
        "llm-rubric: is polite",
        "is-json",
        "not-contains: sun",
        "similar(0.8):hi",
    ]
    loaded = read(inside, "d.csv", "question,__expected\n" + "".join(f"q,{cell}\n" for cell in cells))
    assert [item.truths for item in loaded.items] == [("Paris",), ("moon",), ("4",), (), (), (), ()]
    assert "'llm-rubric: is polite' is not checked, like 3 more" in loaded.warnings[0].cause
    assert read(inside, "d.csv", "question,__expected,answer\nq,is-json,7\n").items[0].truths == ("7",)
