import gc
import gzip
import io
import json
import logging
import re
from collections import OrderedDict
from datetime import UTC, datetime

import pytest

from moorage.kube.errors import InputError
from moorage.reading import limits, read_objects, read_paths


def pod(name):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}


def pod_yaml(name):
    return f"apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n"


A, B = pod_yaml("a"), pod_yaml("b")
A_JSON, B_JSON = json.dumps(pod("a")), json.dumps(pod("b"))
STREAM = f"# café\n{A}---\n{B}"
HELM_INSTALL = (
    "NAME: x\nLAST DEPLOYED: Mon Jan  1 00:00:00 2030\nSTATUS: pending-install\n"
    f"COMPUTED VALUES:\nkind: Other\n\nHOOKS:\n---\n{A}MANIFEST:\n---\n{B}\nNOTES:\n1. Run: a: b\n"
)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "in").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_paths(["in"])

    return read


FORMS = {
    "stream": STREAM,
    "helm template": f"---\n# Source: x\n---\n\n--- # a\n{A}...\n---\n{B}---\n",
    "helm install": HELM_INSTALL,
    "helm pull": f"Pulled: example.org/x:1\nDigest: sha256:0\n---\n{STREAM}",
    "directive": f"%YAML 1.1\n---\n{STREAM}",
    "list": f"apiVersion: v1\nitems:\n- {A_JSON}\n- {B_JSON}\nkind: List\n",
    "typed list": "apiVersion: v1\nkind: PodList\nitems:\n"
    "- metadata: {name: a}\n- metadata: {name: b}\n",
    "empty lists": f"kind: List\nitems: null\n---\nkind: NodeList\nitems: []\n---\n{STREAM}",
    "array": f"[{A_JSON}, {B_JSON}]",
    "concatenated": json.dumps(pod("a"), indent=2) + B_JSON,
    "json lines": f"{A_JSON}\n\n{B_JSON}\n",
    "json stream": f"{A_JSON}\n---\n{B_JSON}\n",
    "flow": f"[{{apiVersion: v1, kind: Pod, metadata: {{name: a}}}}, {B_JSON}]",
    "crlf": STREAM.replace("\n", "\r\n"),
    "bom at each joint": f"\ufeff{A}\ufeff---\n{B}",
    "gzip": gzip.compress(STREAM.encode("utf-16")),
    **{name: STREAM.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "cp1252")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(read, form):
    assert [each.body for each in read(FORMS[form])] == [pod("a"), pod("b")]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("word", ["é", "Müller", "€5", "ÀÉÎÕÜ", "µs ©®™", "é charset=cp1252"])
def test_a_short_file_with_few_accents_keeps_them(read, encoding, word):
    # Text of an even length can also pass for UTF-16.
    for padding in "", "\n":
        (document,) = read(f"{A}owner: {word}\n{padding}".encode(encoding))
        assert document.body["owner"] == word


def test_an_accent_after_a_megabyte_of_ascii_is_kept(read):
    text = f"{A}{'# a comment' * 100_000}\nowner: Zoë\n"
    assert read(text.encode("cp1252"))[0].body["owner"] == "Zoë"


def test_a_document_knows_where_it_came_from(read):
    assert [each.source for each in read(STREAM)] == ["in:2", "in:7"]
    assert [each.source for each in read(HELM_INSTALL)] == ["in:9", "in:15"]
    assert [each.source for each in read(FORMS["array"])] == ["in, item 1", "in, item 2"]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(A.encode("utf-16"))))
    assert read_paths(["-"]) == [(pod("a"), "standard input:1")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[("1e3", 1000), ("2.0", 2), ("0.5", 0.5), ("0644", 420), ("0x1F", 31), ("1_000", 1000)],
        *[("08", 8), ("-3", -3), ("yes", True), ("Off", False), ("'1'", "1"), ("!!str 1", "1")],
        *[(text, text) for text in ("12:30", "=", "2030-01-01T00:00:00Z", "1e999", "500m", "n")],
    ],
)
def test_values_are_read_as_kubectl_reads_them(read, written, meant):
    (document,) = read(f"{A}block: {written}\nflow: [{written} ]\n")
    assert repr((document.body["block"], document.body["flow"])) == repr((meant, [meant]))


def test_nulls_are_dropped_but_a_null_label_is_empty_and_keys_are_text(read):
    (document,) = read(f"{A}  uid:\n  labels:\n    spot:\nspec:\n  80: [null, 1]\nstatus: ~\n")
    assert document.body["metadata"] == {"name": "a", "labels": {"spot": ""}}
    assert document.body["spec"] == {"80": [1]}
    assert "status" not in document.body


def test_aliases_and_repeated_lines_share_nothing(read):
    text = f"{A}x: &x {{k: [1], m: 1}}\ny: {{m: 2, <<: [*x, {{k: 0, n: 3}}]}}\n"
    same = f"{B}x: {{k: [1]}}\ny: {{}}\n"
    first, second, third = (each.body for each in read(f"{text}---\n{same}---\n{same}"))
    for body in (first, second):
        body["x"]["k"].clear()
    second["y"]["k"] = 1
    assert first["y"] == {"k": [1], "m": 2, "n": 3}
    assert (third["x"], third["y"]) == ({"k": [1]}, {})


def test_the_last_of_a_repeated_key_counts_with_a_warning(read, caplog):
    assert read(f"{A}  name: b\n")[0].body == pod("b")
    assert "in:5: the key 'name' is given twice" in caplog.text


def test_templates_for_other_programs_are_just_text(read):
    text = f"{A}  annotations:\n    t: '{{{{ .x }}}}'\nspec:\n  containers:\n  - args: ['${{X}}']\n"
    assert read(text)[0].body["metadata"]["annotations"] == {"t": "{{ .x }}"}


def test_configuration_and_custom_kinds_named_list_pass_through(read):
    text = "apiVersion: a/v1\nkind: Config\n---\napiVersion: a/v1\nkind: AccessList\n"
    kinds = [each.body["kind"] for each in read(text + "metadata: {name: x}\n")]
    assert kinds == ["Config", "AccessList"]


LAUGHS = "l0: &l0 [x]\n" + "".join(
    f"l{level}: &l{level} [{f'*l{level - 1}, ' * 9}]\n" for level in range(1, 12)
)
REFUSALS = [
    ("", "in: there are no objects"),
    ("# nothing\n---\n", "in: there are no objects"),
    ('{"kind": "List", "items": []}', "in: there are no objects"),
    (f"{A_JSON}\n{B_JSON[:-4]}", "in:2: the JSON is cut off"),
    ('{"kind": "Pod"\n"a": 1}', "in:2: this is not valid JSON"),
    ('{"kind": "Pod",\n"replicas": ${N}}', "in:2: '${N}' is an unrendered template"),
    (f"apiVersion: v1\nitems:\n- {A_JSON}\n", "in:1: a list has items but no kind"),
    (pod_yaml("{{ .Values.name }}"), "in:4: '{{ .Values.name }}' is an unrendered template"),
    ("{{- if .Values.on }}\n" + A, "in:1: '{{- if .Values.on }}' is an unrendered template"),
    (pod_yaml("a-${ID}"), "in:1: Pod a-${ID}: metadata.name: '${ID}' is an unrendered template"),
    (
        f"{A}spec:\n  nodeSelector:\n    pool: ${{P}}\n",
        "in:1: Pod a: spec.nodeSelector.pool: '${P}'",
    ),
    (
        "NAME    READY   STATUS\na       1/1     Running\n",
        "in: this is kubectl's output for people",
    ),
    (A.replace("Pod", "pod"), "in:1: 'pod' is not a kind; write Pod"),
    ("apiVersion: v1\nkind: list\nitems: []\n", "in:1: 'list' is not a kind; write List"),
    (A.replace("Pod", "Pod."), "in:1: 'Pod.' is not a kind"),
    (A.replace("v1", "Apps/V1"), "in:1: 'Apps/V1' is not an apiVersion"),
    (f"```yaml\n{A}```\n", "in:1: this is a Markdown code fence"),
    (f"// dump\n{json.dumps(pod('a'), indent=2)}", "in:1: YAML and JSON have no //"),
    (A.replace(": ", ":\xa0"), "in:1: there is a no-break space"),
    (A.replace("  ", "\xa0\xa0"), "in:4: there is a no-break space"),
    (A + B, "in:5: apiVersion is given twice; put a line of --- between"),
    (f"{A}\tuid: x\n", "in:5: YAML does not allow a tab"),
    (f'{A}  uid: "x\n\n', "in:5: a quotation is never closed"),
    (f"{A} uid: x\n", "in:5: this is not valid YAML"),
    (f"{A}x: \x1b[0m\n", "in:5: a control character"),
    (f"{A}x: .inf\n", "in:5: .inf is no value that Kubernetes can store"),
    (f"{A}x: &x [*x]\n", "in:5: the alias 'x' has no finished anchor"),
    ("kind: Pod\nmetadata: {name: a}\n", "in:1: the object 'a' has no apiVersion"),
    ("apiVersion: v1\nkind: [Pod]\n", "in:1: the object has ['Pod'] as its kind"),
    ("No resources found\n", "in:1: 'No resources found' is not a Kubernetes object"),
    ('{"apiVersion":"v1","kind":"Status","status":"Failure"}', "in: this is the API server's ref"),
    (b"\x7fELF\0\0\0\0\0\0", "in: this is not a text file"),
    (A.encode() + b"\0", "in: this is not a text file, as it holds NUL bytes"),
    (f"# Привет Ѓ\n{A}".encode("cp1251"), "in: this is not text in UTF-8, UTF-16 or Windows-1252"),
    (gzip.compress(A.encode())[:-9], "in: the gzip data is cut off"),
    (A.encode("utf-16")[:-1], "in: the UTF-16 text is cut off"),
    ("[" * 100_000, "in: values are nested more than 128 deep"),
    ('{"a":' * 200 + "1" + "}" * 200, "in: values are nested more than 128 deep"),
    ("a: " + "[" * 100_000, "in:1: values are nested more than 128 deep"),
    ("".join(f"{' ' * n}a:\n" for n in range(200)), "in:129: values are nested more than 128 deep"),
    (LAUGHS, "in:7: aliases repeat more than the limit allows"),
]


@pytest.mark.slow_after(23)
@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[each[1] for each in REFUSALS])
def test_bad_input_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=f"^{re.escape(message)}"):
        read(content)
    assert gc.isenabled()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_size_limit_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="the limit for one file"):
        read(pack(A.encode() + b"\n" * 1000))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: there is no such file"):
        read_paths([tmp_path / "absent"])


def test_a_folder_gives_its_manifests_once_in_order_and_passes_over_the_rest(tmp_path, caplog):
    files = {
        "b/deep.txt": B,
        "a.yaml": A,
        "c.csv": "sn,cpu_milli,memory_mib,gpu\nc,1,1,0\n",
        "a.yaml~": A,
        ".git/x.yaml": A,
        "README.md": A,
        "NOTES.txt": "{{ x }}",
        "Chart.yaml": "apiVersion: v2\nname: x\n",
        "values-prod.yaml": "kind: Deployment\n",
        "kustomization.yaml": "resources: [a.yaml]\n",
        "package.json": '{"name": "x"}',
        "tool": "\0\0\0\0",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "same.yaml").symlink_to(tmp_path / "a.yaml")

    with caplog.at_level(logging.WARNING):
        documents = read_paths([tmp_path])

    assert [each.label for each in documents] == ["Pod a", "Pod b", "Node c"]
    assert "package.json: passed over" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.yaml", "a: [\n"), ("b.txt", B_JSON[:-3]), ("b.yml", "apiVersion: v1\n"), ("b.json", "\0")],
)
def test_a_broken_manifest_in_a_folder_is_an_error(tmp_path, name, content):
    (tmp_path / "a.yaml").write_text(A)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        read_paths([tmp_path])


def test_dictionaries_are_copied_flattened_and_made_json():
    meta = OrderedDict(name="a", uid=None, creationTimestamp=datetime(2030, 1, 1, tzinfo=UTC))
    listed = {"apiVersion": "v1", "kind": "PodList", "items": ({"metadata": meta},) * 2}

    first, second = read_objects([listed], "objects")
    first.body["metadata"].clear()

    assert second.body["metadata"] == {"name": "a", "creationTimestamp": "2030-01-01T00:00:00Z"}
    assert (second.label, second.source) == ("Pod a", "objects, item 1, item 2")
    assert len(meta) == 3


@pytest.mark.slow
def test_dictionaries_have_the_limits_of_files():
    endless, vast = pod("a"), []
    endless["self"] = endless
    for _ in range(12):
        vast = [vast] * 9
    for value, message in [
        ([endless], "nested more than"),
        ([pod("a") | {"x": vast}], "repeat more than"),
        ([pod("a") | {"x": float("nan")}], "nan cannot be written as JSON"),
        ([], "no objects"),
    ]:
        with pytest.raises(InputError, match=message):
            read_objects(value, "objects")
