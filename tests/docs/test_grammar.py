"""Tokenises specs with the TextMate grammar, and holds its words to the compiler's own tables."""

import json
import re
import shutil
from pathlib import Path

import pytest

highlight = pytest.importorskip("babi.highlight")

ROOT = Path(__file__).resolve().parents[2]
EXTENSION = ROOT / "editors/vscode"
GRAMMAR = EXTENSION / "oct.tmLanguage.json"
SPECS = sorted([*ROOT.glob("examples/*.oct"), *ROOT.glob("python/octile/library/*.oct")])

KEYWORD = "keyword.other.oct"
TYPE = "storage.type.oct"
BUILTIN = "support.function.oct"
FUNCTION = "entity.name.function.oct"
DIRECTIVE = "support.type.property-name.oct"
CONSTANT = "constant.language.oct"
NUMBER = "constant.numeric.oct"
OPERATOR = "keyword.operator.oct"
SIZE = "variable.other.constant.oct"
TENSOR = "variable.other.oct"
COMMENT = "comment.line.number-sign.oct"
STRING = "string.quoted.double.oct"


@pytest.fixture(scope="module")
def tokenise(tmp_path_factory):
    """Gives a function from a text to its tokens that have a scope, as (text, scope)."""
    folder = tmp_path_factory.mktemp("grammars")
    shutil.copy(GRAMMAR, folder / "source.oct.json")
    compiler = highlight.Grammars(str(folder)).compiler_for_scope("source.oct")

    def tokenise(text):
        state, tokens = compiler.root_state, []
        for number, line in enumerate(text.splitlines()):
            state, regions = highlight.highlight_line(
                compiler, state, line + "\n", first_line=number == 0
            )
            tokens += [(line[r.start : r.end], r.scope[-1]) for r in regions if r.scope[1:]]
        assert len(state.entries) == 1, "the text ends inside a block"
        return tokens

    return tokenise


def words_of_rule(name):
    pattern = json.loads(GRAMMAR.read_text())["repository"][name]["match"]
    return set(re.search(r"\(([\w|]+)\)", pattern)[1].split("|"))


def words_of_source(path, table, word=r'"(\w+)"'):
    """The words in the statement of a C++ file that starts with `table`."""
    source = (ROOT / path).read_text()
    return set(re.findall(word, source[source.index(table) :].partition(";")[0]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('import "a#b.oct" # fn', [("import", KEYWORD), ('"a#b.oct"', STRING), ("# fn", COMMENT)]),
        (
            "kernel cast(x: e4m3[T, 2] major T)",
            [
                *[("kernel", KEYWORD), ("cast", FUNCTION), ("x", TENSOR), ("e4m3", TYPE)],
                *[("T", SIZE), ("2", NUMBER), ("major", KEYWORD), ("T", SIZE)],
            ],
        ),
        (
            "y[m] += max(x2, 1e-6)",
            [("y", TENSOR), ("+=", OPERATOR), ("max", BUILTIN), ("1e-6", NUMBER)],
        ),
        (
            "cast<block = whole, f = gelu>",
            [
                *[("cast", FUNCTION), ("<", OPERATOR), ("=", OPERATOR), ("whole", CONSTANT)],
                *[("=", OPERATOR), ("gelu", BUILTIN), (">", OPERATOR)],
            ],
        ),
        ("where m<M", [("where", KEYWORD), ("<", OPERATOR), ("M", SIZE)]),
        ("sign[] where[i] W[n]", [("sign", TENSOR), ("where", TENSOR), ("W", TENSOR)]),
        (
            "schedule s when M {\n  swap on # }\n  stages 4 }\nstages on",
            [
                *[("schedule", KEYWORD), ("s", FUNCTION), ("when", KEYWORD), ("M", SIZE)],
                *[("swap", DIRECTIVE), ("on", CONSTANT), ("# }", COMMENT)],
                *[("stages", DIRECTIVE), ("4", NUMBER)],
            ],
        ),
    ],
)
def test_tokens(tokenise, text, expected):
    assert tokenise(text) == expected


@pytest.mark.parametrize("path", SPECS, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_declaration_of_a_spec_is_found(tokenise, path):
    text = path.read_text()
    tokens = tokenise(text)
    declared = re.findall(r"^(?:kernel|fn|schedule) (\w+)", text, re.MULTILINE)
    assert [name for name in declared if (name, FUNCTION) not in tokens] == []


def test_keywords_are_the_parsers():
    assert words_of_rule("keyword") == words_of_source("dsl/syntax/Parser.cpp", '{"kernel", ')


def test_types_are_the_compilers(tokenise):
    types = words_of_source("dsl/kernel/Formats.h", "kFormatNames")
    assert words_of_rule("type") == types
    for name in types:
        assert tokenise(f"{name}[]") == [(name, TYPE)]


def test_built_in_functions_are_the_compilers():
    native = words_of_source("dsl/compose/Functions.cpp", "kBuiltIns")
    written = re.findall(
        r"^fn ([a-z]\w*)", (ROOT / "dsl/compose/builtins.oct").read_text(), re.MULTILINE
    )
    assert words_of_rule("builtin") == {*native, *written} - words_of_rule("type")


def test_directives_are_the_compilers():
    directives = words_of_source("lowering/schedule/Directives.cpp", '{"tile", ', r'\{"(\w+)"')
    section = words_of_source("lowering/schedule/Sections.h", "kSection")
    assert words_of_rule("directive") == directives | section


def test_the_extension_names_its_files():
    contributes = json.loads((EXTENSION / "package.json").read_text())["contributes"]
    (language,), (grammar,) = contributes["languages"], contributes["grammars"]
    assert json.loads((EXTENSION / language["configuration"]).read_text())["comments"]
    assert json.loads((EXTENSION / grammar["path"]).read_text())["scopeName"] == "source.oct"
    assert (grammar["language"], grammar["scopeName"]) == (language["id"], "source.oct")
