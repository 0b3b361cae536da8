"""How a corpus was read. A model keeps it, so that later files are read the same way."""

from dataclasses import dataclass
from typing import Any, Self

from textray.settings import TaskKind


@dataclass(frozen=True)
class Origin:
    text_columns: tuple[str, ...] = ()  # none if the format has no header
    label_column: str | None = None
    class_names: tuple[str, ...] = ()  # from classes.txt
    task: TaskKind = "full"
    documents: bool = False  # whether each text was a file
    amazon: bool = False  # whether automatic titles were blanked

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {
            key: tuple(content[key]) for key in ("text_columns", "class_names")
        }
        return cls(**content | lists)
