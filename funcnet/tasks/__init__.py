"""Tasks: each turns files into batches, and a model's outputs into answers."""

from funcnet.tasks.arrays import ArrayTask
from funcnet.tasks.base import Task
from funcnet.tasks.forecast import ForecastTask
from funcnet.tasks.images import ImageTask
from funcnet.tasks.language_model import LanguageModel
from funcnet.tasks.seq2seq import Seq2Seq
from funcnet.tasks.table import TableTask
from funcnet.tasks.tagging import Tagging
from funcnet.tasks.text_classification import TextClassification

TASKS: dict[str, type[Task]] = {
    "language_model": LanguageModel,
    "table": TableTask,
    "arrays": ArrayTask,
    "image_classification": ImageTask,
    "forecast": ForecastTask,
    "text_classification": TextClassification,
    "tagging": Tagging,
    "seq2seq": Seq2Seq,
}
