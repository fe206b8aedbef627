"""What a command ends with, and what a page opens on: questions, each with one small table and a few plain sentences.

The terminal, the page and a notebook all show these same records.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tabulate import tabulate

from invariscope.errors import counted
from invariscope.io.frames import Row
from invariscope.report.styles import KIND_NAMES, short
from invariscope.representations.models import MeasuredModel
from invariscope.store.records import Key

MOST_ROWS = 12
MOST_WORDS_A_QUESTION = 119
MOST_WORDS = 299
_RANDOM = "+random"


class Question(NamedTuple):
    """One question with its answer."""

    text: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    sentences: Sequence[str]
    """The conclusion comes first. Where an answer would grow too long, the last ones are left out."""
    footnote: str = ""
    """Says where the rows are that the table has no room for."""

    @classmethod
    def of(
        cls, text: str, header: Sequence[str], rows: Sequence[Sequence[str]], sentences: Iterable[str], file: str
    ) -> "Question":
        """Make a question whose table has no empty column and no more than MOST_ROWS rows. `file` has all of them."""
        shown = rows[:MOST_ROWS]
        filled = [column for column in range(len(header)) if any(row[column] for row in shown)]
        n_more = len(rows) - len(shown)
        return cls(
            text,
            [header[column] for column in filled],
            [[row[column] for column in filled] for row in shown],
            _within([sentence for sentence in sentences if sentence], MOST_WORDS_A_QUESTION),
            f"{counted(n_more, 'more row')} would follow. {file} has them." if n_more else "",
        )


@dataclass
class Answer:
    """Some questions with their answers, and what else a report needs to know of them."""

    questions: list[Question] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Sentences that belong to no question, and follow them all."""
    layers: dict[str, Key] = field(default_factory=dict)
    """The layer that the answer speaks of, by the model's label. The page opens on the first one's features."""
    opens_on: dict[str, str] = field(default_factory=dict)
    """The entry that the answer speaks of, by the name of the page's menu."""
    tables: dict[str, list[Row]] = field(default_factory=dict)
    """For a run, the rows of the tables that its scores and verdicts come from, since no measure has those."""
    methods: list[str] = field(default_factory=list)
    """The sentences that describe how those rows were computed."""

    @classmethod
    def joined(cls, answers: Iterable["Answer"]) -> "Answer":
        """Put several answers one after the other, within MOST_WORDS. An earlier one decides what the page opens on."""
        whole = cls()
        for answer in answers:
            whole.questions += answer.questions
            whole.remarks += [remark for remark in answer.remarks if remark not in whole.remarks]
            whole.layers = whole.layers | answer.layers | whole.layers
            whole.opens_on = answer.opens_on | whole.opens_on
            whole.methods += answer.methods
            for name, rows in answer.tables.items():
                whole.tables[name] = [*whole.tables.get(name, []), *rows]
        while _count_words(whole.sentences) > MOST_WORDS and any(each.sentences for each in whole.questions):
            # The wordiest question gives up its last sentence. Of two, the later one does.
            positions = reversed(range(len(whole.questions)))
            position = max(positions, key=lambda n: (len(whole.questions[n].sentences) > 1, n > 0, _words_of(whole, n)))
            question = whole.questions[position]
            whole.questions[position] = question._replace(sentences=question.sentences[:-1])
        return whole

    @property
    def sentences(self) -> list[str]:
        """The sentences of all questions, and then the remarks."""
        return [*(sentence for question in self.questions for sentence in question.sentences), *self.remarks]

    def as_text(self) -> str:
        """Write it for a terminal."""
        blocks = []
        for question in self.questions:
            table = tabulate(question.rows, question.header, "plain", disable_numparse=True) if question.rows else ""
            blocks += [
                question.text,
                "\n".join(filter(None, [table, question.footnote])),
                "\n".join(question.sentences),
            ]
        return "\n\n".join(filter(None, [*blocks, "\n".join(self.remarks)]))


def _count_words(sentences: Iterable[str]) -> int:
    return sum(len(sentence.split()) for sentence in sentences)


def _words_of(answer: Answer, position: int) -> int:
    return _count_words(answer.questions[position].sentences)


def _within(sentences: Sequence[str], most_words: int) -> list[str]:
    """Keep as many of the first sentences as have at most so many words together."""
    return [sentence for n, sentence in enumerate(sentences, 1) if _count_words(sentences[:n]) <= most_words]


def whole_answer(parts: Sequence[Answer], models: Sequence[MeasuredModel]) -> Answer:
    """Join the parts of a command's answer. If they score layers and there are no controls, end by saying so."""
    has_controls = any(model.origin.has_controls for model in models)
    scores_layers = any(part.layers for part in parts)
    if not scores_layers or has_controls or any(a.is_compared_with(b) for a in models for b in models):
        return Answer.joined(parts)
    remark = "No controls were run: --controls adds an untrained copy and the pixels."
    return Answer.joined([*parts, Answer(remarks=[remark])])


def name_of(model: MeasuredModel) -> str:
    """Name a model for a reader who does not know what `+random` means."""
    if model.info.untrained and model.label.endswith(_RANDOM):
        return f"untrained {short(model.label.removesuffix(_RANDOM), 48)}"
    return short(model.label, 48)


def main_models(models: Sequence[MeasuredModel]) -> list[MeasuredModel]:
    """List the models that are no controls or, if all are controls, all."""
    return [model for model in models if not model.is_control] or list(models)


def place(key: Key) -> str:
    """Name a layer with its kind of features within a sentence, such as `layer3 (raw features)`."""
    return f"{layer_in_words(key.layer)} ({KIND_NAMES.get(key.features, key.features)})"


def layer_in_words(name: str) -> str:
    """Name a layer within a sentence. A name such as `5` would pass for a number, so it is called a layer."""
    return f"layer {name}" if name[:1].isdigit() else name


def layer_cell(key: Key) -> str:
    """Name a layer with its kind of features in a table, such as `layer3 (raw)`."""
    return f"{short(key.layer)} ({'class token' if key.features == 'cls' else key.features})"


def number(value: float, decimals: int = 2) -> str:
    """Write a number with a true minus sign. One that is undefined is called so."""
    return "undefined" if math.isnan(value) else f"{value:z.{decimals}f}".replace("-", "−")


def decimals_for(low: float | None, high: float | None) -> int:
    """Choose as many decimals as an interval supports: from two to four, such that its width has about one digit."""
    if low is None or high is None or not high > low:
        return 2
    return min(4, max(2, math.ceil(-math.log10((high - low) / 4))))


def value_and_interval(value: float, low: float | None, high: float | None) -> tuple[str, str]:
    """Write a value and its interval for two cells. The second is empty if there is no interval."""
    decimals = decimals_for(low, high)
    if low is None or high is None or math.isnan(low):
        return number(value, decimals), ""
    return number(value, decimals), f"{number(low, decimals)} to {number(high, decimals)}"


def answer_for_record(answer: Answer) -> dict[str, Any]:
    """Give the entries that hold an answer in the JSON record of an analysis."""
    keys = ("text", "header", "rows", "sentences", "footnote")
    questions = [dict(zip(keys, question, strict=True)) for question in answer.questions]
    return {"answer": answer.sentences, "questions": questions}


def answer_in_record(record: Mapping[str, Any]) -> Answer:
    """Read the answer from such a record. That of an earlier release has only sentences, which become remarks."""
    questions = [Question(*question.values()) for question in record.get("questions", [])]
    n_sentences = sum(len(question.sentences) for question in questions)
    return Answer(questions, record.get("answer", [])[n_sentences:])
