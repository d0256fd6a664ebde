"""Tasks: each turns files into batches, and a model's outputs into answers."""

from funcnet.tasks.base import Task
from funcnet.tasks.language_model import LanguageModel

TASKS: dict[str, type[Task]] = {"language_model": LanguageModel}
