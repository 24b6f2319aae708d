"""Put together a report from the parts that the analyses supply."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stratify.evaluation.analysis import Analysis
from stratify.evaluation.blocks import Block, Caution, Table, Text
from stratify.evaluation.evidence import Evidence
from stratify.report.page import Report, Section
from stratify.report.privacy import EXPLANATION, WITHHELD, Redactor


def assemble(
    evidence: Evidence,
    *,
    title: str,
    settings: Mapping[str, Any] | str | None,
    sections: Sequence[str],
    method_section: str,
    folded: Collection[str] = (),
    closing_methods: str = "",
) -> Report:
    """The `sections` come first, in that order, and those that are `folded` last.

    The model's own tables go in `method_section`. A note that the answer already holds is not repeated.
    """
    results = evidence.results
    described = sorted(results, key=lambda result: not result.methods_first)
    citations = list(dict.fromkeys(work for result in described for work in result.citations()))
    methods = [result.methods(_numbers(result.citations(), citations)) for result in described]
    answer, redactor = _answer(results), Redactor(evidence.cohort)
    answer += [Caution(redactor.message(caveat)) for caveat in evidence.caveats]
    return Report(
        title=title,
        answer=answer,
        facts={
            name: value for result in results for name, value in result.facts().items() if value is not None
        },
        sections=[
            *_sections(evidence, sections, method_section, folded),
            _data_and_notes(evidence, answer, redactor),
        ],
        methods=" ".join(filter(None, [*methods, closing_methods])),
        citations=citations,
        settings=settings,
        redactor=redactor,
    )


def _answer(results: Sequence[Analysis]) -> list[Text]:
    paragraphs: list[list[Text]] = []
    shared: dict[str, list[Text]] = {}
    for result in sorted(results, key=lambda result: not result.answers_first):
        if result.paragraph is None:
            paragraphs += [[text] for text in result.answer()]
        elif result.paragraph in shared:
            shared[result.paragraph] += result.answer()
        else:
            shared[result.paragraph] = list(result.answer())
            paragraphs.append(shared[result.paragraph])
    return [_joined(sentences) for sentences in paragraphs if sentences]


def _joined(sentences: Sequence[Text]) -> Text:
    text = " ".join(map(_words, sentences))
    return Caution(text) if any(isinstance(sentence, Caution) for sentence in sentences) else text


def _sections(
    evidence: Evidence, first: Sequence[str], method_section: str, folded: Collection[str]
) -> list[Section]:
    blocks: dict[str, list[Block | None]] = {title: [] for title in first}
    for result in evidence.results:
        blocks.setdefault(result.section, []).extend(result.blocks())
    for name, table in evidence.method_tables.items():
        blocks.setdefault(method_section, []).append(Table(table, table.attrs.get("caption") or name))
    sections = [Section(title, content, title in folded) for title, content in blocks.items()]
    return sorted(sections, key=lambda section: section.folded)


def _data_and_notes(evidence: Evidence, answer: Sequence[Text], redactor: Redactor) -> Section:
    said = " ".join(map(_words, answer))
    notes = [note for note in dict.fromkeys(map(redactor.message, evidence.notes)) if note not in said]
    if any(WITHHELD in note for note in notes):
        notes.append(EXPLANATION)
    return Section(
        "Data and notes", [Table(evidence.preprocessing, "What was done to each omic."), *notes], True
    )


def _words(text: Text) -> str:
    return text if isinstance(text, str) else text.text


def _numbers(works: Sequence[str], citations: list[str]) -> str:
    """How a sentence refers to some of the citations: " [1, 3]"."""
    return f" [{', '.join(str(citations.index(work) + 1) for work in works)}]" if works else ""
